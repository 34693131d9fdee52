"""Parse cells that hold nested values, labels or placeholders. Invalid values raise ValueError."""

# ruff: noqa: SIM905 - word lists read best as plain text

import ast
import json
import re
import warnings
from typing import Any

import orjson

from groundboard.readers.files import (
    is_blank,
    limits,
    normalize_column_name,
    normalize_keyword,
    parse_id,
    parse_number,
    parse_text,
)
from groundboard.readers.files.errors import quote_value, replace_lone_surrogates

_STRING_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST_OF_STRING_LITERALS = re.compile(rf"\[(?:(?:{_STRING_LITERAL.pattern})[\s,]*+)*+\]")


# "None", "NA", "No", "nil" and "0" are left out, since each is the answer to some question.
_CASELESS_PLACEHOLDERS = frozenset(
    "n/a|n.a|n. a|n / a|n\\a|not applicable|tbd|t.b.d|tba|to be determined|no reference"
    "|#n/a|#na|#nv|#n/d|#n/b|#null!|#div/0!|#num!".split("|")
)
# "Nan" is a name, "Null" is German for zero, and "Todo" is Spanish for everything.
_EXACT_PLACEHOLDERS = frozenset("nan NaN NAN null NULL <NA> \\N TODO (blank) (empty) (none)".split())
_PLACEHOLDER_PUNCTUATION = "-‐‑‒–—―−－?？.… "
_MAX_PLACEHOLDER_LENGTH = 24

_SAMPLE_LABEL = re.compile(r"[\w.:+#/-]{1,40}( #?[0-9]{1,9})?")
_NEGATIVE_VALUES = frozenset(("false", "0", "0.0", "no", "none", "null", "ok"))


def parse_nested(value: Any) -> Any:
    """Parse a string that holds a list or object as JSON or a Python literal. Return other values as is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    try:
        try:
            parsed = json.loads(text, parse_constant=lambda _: None, strict=False)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                if _LIST_OF_STRING_LITERALS.fullmatch(text):
                    # NumPy prints no commas, and Python would concatenate such items.
                    parsed = [ast.literal_eval(item) for item in _STRING_LITERAL.findall(text)]
                else:
                    parsed = ast.literal_eval(text)
        parsed = json.loads(replace_lone_surrogates(json.dumps(parsed, ensure_ascii=False)))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return value
    return value if limits.find_exceeded_limit(parsed) else parsed


def parse_judged_documents(value: Any) -> list[dict[str, Any]] | None:
    return _parse_documents(value, "query_relevance_label")


def parse_retrieved_documents(value: Any) -> list[dict[str, Any]] | None:
    return _parse_documents(value, "relevance_score")


def _parse_documents(value: Any, score_key: str) -> list[dict[str, Any]] | None:
    if is_blank(value):
        return None
    format_error = ValueError(f'write a list of objects such as {{"document_id": "a", "{score_key}": 3}}.')
    if not isinstance(items := parse_nested(value), list) or not all(
        isinstance(item, dict) for item in items
    ):
        raise format_error
    documents = []
    for item in items:
        fields = {normalize_column_name(key): entry for key, entry in item.items()}
        document_id, score = parse_text(fields.get("document_id")), parse_number(fields.get(score_key))
        if not document_id or score is None:
            raise format_error
        is_integer = score.is_integer() and abs(score) < 2**53
        documents.append({"document_id": document_id, score_key: int(score) if is_integer else score})
    return documents


def parse_name(value: Any) -> str:
    """Return a category or model name with its whitespace normalized."""
    return " ".join(parse_text(value).split())


def dump_canonical_json(value: Any) -> str:
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_SORT_KEYS).decode()
    except TypeError:  # An integer beyond 64 bits.
        return json.dumps(value, default=str, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def is_placeholder(text: str) -> bool:
    text = text.strip()
    if not 0 < len(text) <= _MAX_PLACEHOLDER_LENGTH:
        return False
    unbracketed = text[1:-1].strip() if text[0] + text[-1] in ("()", "[]", "<>") else text
    if (
        text in _EXACT_PLACEHOLDERS
        or unbracketed in _EXACT_PLACEHOLDERS
        or normalize_keyword(unbracketed) in _CASELESS_PLACEHOLDERS
    ):
        return True
    return not text.strip(_PLACEHOLDER_PUNCTUATION)


def is_sample_label(value: Any) -> bool:
    """Return whether `value` could label a sample, as 3, "b" and "run 3" can and a sentence cannot."""
    return type(value) in (int, float) or (
        type(value) is str and bool(_SAMPLE_LABEL.fullmatch(value.strip()))
    )


def parse_sample_label(value: Any) -> str:
    if is_blank(value) or is_sample_label(value):
        return parse_id(value)
    raise ValueError(
        f"{quote_value(value)} does not number a sample, as other rows' values do. Write a number or, if the "
        "column means something else, rename it."
    )


def is_truthy_cell(value: Any) -> bool:
    """Return whether an `error` or `retired` cell is set: not blank, a placeholder, "no" or the like."""
    if isinstance(value, str):
        return not (is_blank(value) or is_placeholder(value) or normalize_keyword(value) in _NEGATIVE_VALUES)
    return bool(value)
