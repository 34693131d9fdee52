"""Split English text into content words, each reduced to a stem that its other forms share."""

# ruff: noqa: SIM905 - word lists read best as plain text

import re
import unicodedata
from functools import lru_cache

# `\w` leaves out combining accents and the vowel signs of Indic scripts.
WORD = re.compile(r"[^\W\d_](?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0971-\u0dff])*(?:['’][^\W\d_]{1,2}\b)?")

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Chinese characters.
_UNSPACED_SCRIPT = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U000323af]"
)

_FUNCTION_WORDS_TEXT = """
    a about above across after again against all along already also although always am among an and another
    any anyone anything are around as at be because been before being below between both but by can cannot
    could did do does doing done down during each either else etc even ever every few for from further had
    has have having he her here hers herself him himself his how however i if in inside instead into is it
    its itself just let like many may me might more most much must my myself neither no none nor not now of
    off on once one only onto or other others otherwise our ours out over own per rather same shall she
    should since so some someone something still such than that the their theirs them themselves then there
    therefore these they this those though through throughout thus to too toward towards under unless until
    up upon us very via was we well were what whatever when whenever where whereas whether which while who
    whom whose why will with within without would yes yet you your yours yourself
"""
# Words that an assistant uses for politeness, to join sentences, or to refer to its sources.
_FILLER_WORDS_TEXT = """
    able according actually additionally afraid answer apologize article ask assist based certainly context
    currently detail document example feel finally furthermore get give glad good got great happy hello help
    hi hope important include indeed information know make mean mention moreover need news note overall
    passage please provide question really refer regarding said say simply sorry source specific
    specifically specify state suggest sure take text thank unfortunately use want way welcome worry
    allow consider due ensure especially essential follow involve main particularly several step various
"""
_IRREGULAR_FORMS = dict(
    pair.split(":")
    for pair in """
    became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring built:build
    came:come children:child chose:choose chosen:choose found:find gave:give given:give gone:go held:hold
    kept:keep known:know led:lead left:leave lost:lose made:make men:man paid:pay ran:run sang:sing seen:see
    sent:send shown:show sold:sell spent:spend stolen:steal sung:sing taken:take told:tell took:take went:go
    women:woman won:win worn:wear written:write wrote:write
    """.split()
)
_SUFFIX = re.compile(r"(?<=...)(?:ations?|ions?|ments?|ings?|ally|ly|als?|ers?|ed|es|(?<![su])s)$")
_STEM_LENGTH = 7


def _stem_word(word: str) -> str:
    word = _IRREGULAR_FORMS.get(word, word)
    if word in ("used", "uses", "using"):
        return "use"
    word = _SUFFIX.sub("", word)
    if len(word) > 3:
        word = word.removesuffix("e")
    if len(word) > 3 and word[-1] == word[-2]:
        word = word[:-1]
    return (word[:-1] + "i" if word.endswith("y") else word)[:_STEM_LENGTH]


_FUNCTION_WORDS = frozenset(_FUNCTION_WORDS_TEXT.split())
_FILLER_STEMS = frozenset(map(_stem_word, _FILLER_WORDS_TEXT.split()))


@lru_cache(maxsize=1 << 16)
def get_content_stem(word: str) -> str:
    """Return the stem of `word`, or "" if it is a function word or filler."""
    word = word.casefold().replace("’", "'")
    if word.endswith("n't"):
        return ""
    word = word.partition("'")[0]
    if not word.isascii():
        word = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word))
    elif len(word) == 1 or word in _FUNCTION_WORDS:
        return ""
    if not word.isalpha():
        return word  # A model name or a code has to match in full.
    stem = _stem_word(word)
    return "" if stem in _FILLER_STEMS else stem


def extract_stems(text: str) -> set[str]:
    return set(map(get_content_stem, set(WORD.findall(text))))


def is_space_delimited(text: str) -> bool:
    """Return False if over a fifth of the letters are in a script without spaces between words."""
    return text.isascii() or len(_UNSPACED_SCRIPT.findall(text)) * 5 <= sum(map(str.isalpha, text))
