"""Detect refusals in English."""

# ruff: noqa: SIM905 - word lists read best as plain text

import re
from collections.abc import Iterator

from groundboard.screen.markup import CITATION

_MAX_REFUSAL_LENGTH = 1200

_SOURCE = (
    r"(?:documents?|docs|documentation|sources?|context|passages?|texts?(?! mess)|articles?|excerpts?"
    r"|materials?|information|knowledge base|help cent(?:er|re)|search results)"
)
_KNOWLEDGE = r"(?:information|info|details?|knowledge|answer|context|data|guidance|documentation|specifics)"
_FEW_WORDS = r"(?:[\w'-]+ ){0,3}"
_ADVERB = r"(?:(?:\w+ly|seem to|appear to) )?"
_STATED = (
    r"(?:specified|mentioned|stated|covered|provided|included|addressed|listed|described|given|found"
    r"|available|answered|documented)"
)

_CANNOT = r"(?:do not|did not|cannot|could not|will not|(?:am|was|will) (?:not (?:be )?able|unable) to)"


def _compile_alternatives(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


# "The plan does not cover it" is an answer. A refusal is about the speaker or about the sources.
_REFUSAL_CLAUSE = _compile_alternatives(
    rf"i {_CANNOT} {_ADVERB}(?:know|answer|help|assist|find|locate|provide|say|tell|confirm|verify"
    r"|determine|give|advise|comment|discuss|share|speculate|see any\w*)",
    rf"i {_ADVERB}(?:do not {_ADVERB}have|have no|found no) {_FEW_WORDS}{_KNOWLEDGE}",
    r"we (?:do not have|have no) (?:that |any |enough |specific )?information",
    r"i (?:do not have (?:access|that|anything)|have no idea|am not (?:sure|certain|aware))",
    rf"(?<!your ){_SOURCE} {_FEW_WORDS}(?:do|does|did) not {_ADVERB}(?:say|mention|specify|state|provide"
    r"|contain|include|cover|address|answer|give|list|explain|describe|discuss|indicate|tell"
    rf"|have {_FEW_WORDS}{_KNOWLEDGE})",
    rf"{_SOURCE} {_FEW_WORDS}(?:says?|contains?|provides?|has|have|makes?|gives?) "
    rf"(?:nothing|no {_FEW_WORDS}(?:mention|{_KNOWLEDGE}))",
    rf"(?:none of|nothing in) (?:the|my|our|these) (?:\w+ )?{_SOURCE}",
    rf"not {_ADVERB}(?:{_STATED} )?(?:in|by|from) (?:the|my|our|these|this) (?:\w+ )?{_SOURCE}",
    rf"it is not {_ADVERB}(?:specified|mentioned|stated|clear) (?:whether|if|how|what|when|which|who)",
    r"there is (?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)",
    rf"^(?:no|not enough|insufficient) (?:\w+ )?(?:information|answer)(?: is| was)?(?: {_STATED})?$",
    r"(?:that|this|requested) information (?:is|was) (?:not (?:available|found)|unavailable)",
    r"^(?:insufficient context|empty response|no_answer)$",
    r"(?:^|question is )unanswerable",
    r"(?:question|this|that) cannot be (?:answered|determined)",
    rf"(?:outside|beyond) (?:of )?(?:my scope|my knowledge|(?:the scope of )?what i can"
    rf"|the scope of {_FEW_WORDS}{_SOURCE})",
    r"not something i (?:can|am able to|have|know)",
)

# Clauses that may accompany a refusal without making it an answer. Matched at the start of a clause.
_COURTESY_CLAUSE = _compile_alternatives(
    r"(?:i am |we are )?(?:\w+ )?(?:sorry|afraid)(?: (?:about|for|to|that|i) .*)?$",
    r"(?:i |we |my )?apologi[sz]es?|(?:my )?apologies|unfortunately$|thanks?|(?:hello|hi)(?: there)?$",
    rf"(?:based on|according to|from) {_FEW_WORDS}{_SOURCE}(?: \w+){{0,3}}$",
    r"(?:that is an? |what an? )?(?:good|great) question$",
    r"hope (?:that|this) helps|just ask|answer$",
    r"(?:please )?try (?:again|(?:asking )?(?:another|a different) (?:query|question|topic|search))",
    r"i (?:understand|appreciate|wish|hope|can only|would rather not|do not want to)",
    r"(?:please )?(?:let me know|feel free|do not hesitate)|is there (?:anything|something)",
    r"(?:i am |i would be |i will be )?(?:happy|glad|here) (?:to help|to assist|you asked)",
    r"(?:how )?(?:can|may) i help|i can (?:help|try|look)|would you like",
    r"(?:(?:could|can) you (?:please )?|please )(?:rephrase|clarify|provide more|tell me more|ask)",
    r"if (?:you have (?:any )?(?:\w+ )?questions|there is anything|you (?:can |could )?(?:provide|share))",
    rf"(?:the|these|they|it) (?:(?:\w+ )?{_SOURCE} )?(?:only (?:covers?|provides? information|describes?)"
    r"|(?:only |mainly )?(?:discuss(?:es)?|focus(?:es)? on))",
    r"(?:they|who|(?:our|the) (?:\w+ )?team) (?:can|will|should|may|would)(?: be \w+ to)? "
    r"(?:help|assist|confirm|advise|tell|answer|look|check)",
    r"(?:for [^,]{1,80}, |for (?:more|further) \w+ |if you [^,]{1,80}, )?(?:please |try "
    r"|(?:i|we) (?:would )?(?:recommend|suggest) (?:that )?(?:you )?|it is best to |your best bet is to "
    r"|you (?:can|could|may|might|should|will) (?:want to |wish to |need to |try )?)?"
    r"(?:contact|reach|get(?:ting)? in touch|consult|refer|ask|speak|call|e-?mail|visit"
    r"|check(?:ing)? (?:with|(?:the|our|their) (?:\w+ )?(?:website|documentation)))(?:ing)?",
)
_PRICE_OR_DURATION = re.compile(r"[$€£]\d|\d ?(?:%|(?:\w+ )?(?:hour|day|week|month|year)s?\b)")

_CLAUSE_END = re.compile(
    r"[.!?;:]+(?:\s|$)|\n| [-–] |—| but |\bhowever\b| and (?=i\b)|, (?=probably|usually|typically)"
    r"|, (?=(?:and|so) (?:i|it|we|you|they|the|there|please)\b|(?:al)?though |(?:it|we|they|you) )"
)
_LEADING_CONJUNCTION = re.compile(r"^\W*(?:(?:and|so|but|therefore|otherwise|(?:al)?though|while)\b\W*)?")
_NEGATION = re.compile(
    r"n(?:ot\b|o |['’]t|one |othing|able|answerable|available|sufficient|o_answer|d (?:my|what|the s))"
)
_POLITE_OPENINGS = tuple(
    "i |i'|i’|we|my |hi|hello|thank|sorry|apolog|unfortun|that|this|good|great|glad|happy|please|empty".split(
        "|"
    )
)
_NON_REFUSAL_OPENINGS = ("if ", "when ", "unless ", "yes", "no, ")
_CONTRACTIONS = (
    ("’", "'"),
    ("can't", "cannot"),
    ("can not", "cannot"),
    ("won't", "will not"),
    ("n't", " not"),
    ("i'm", "i am"),
    ("'re ", " are "),
    ("'d ", " would "),
    ("'ll ", " will "),
    ("that's", "that is"),
    ("there's", "there is"),
    ("it's", "it is"),
    ("*", ""),
)


def is_english_refusal(response: str) -> bool:
    if len(response) > _MAX_REFUSAL_LENGTH or not _has_refusal_opening(response):
        return False
    has_refusal_clause = False
    for clause in _iter_clauses(CITATION.sub("", response).lower()):
        if _REFUSAL_CLAUSE.search(clause) and not clause.startswith(_NON_REFUSAL_OPENINGS):
            has_refusal_clause = True
        elif not _COURTESY_CLAUSE.match(clause) or _PRICE_OR_DURATION.search(clause):
            return False
    return has_refusal_clause


def _has_refusal_opening(response: str) -> bool:
    """Check the first sentence cheaply, so that most answers skip the expensive patterns."""
    opening = response.partition(". ")[0].lstrip(' \n*_>"').lower()
    return opening.startswith(_POLITE_OPENINGS) or _NEGATION.search(opening) is not None


def _iter_clauses(text: str) -> Iterator[str]:
    """Yield normalized clauses lazily, because the first one rules out nearly every answer."""
    start = 0
    for boundary in _CLAUSE_END.finditer(text + "\n"):
        clause, start = text[start : boundary.start()], boundary.end()
        for contraction, expansion in _CONTRACTIONS:
            clause = clause.replace(contraction, expansion)
        if clause := " ".join(_LEADING_CONJUNCTION.sub("", clause, count=1).split()).rstrip(","):
            yield clause
