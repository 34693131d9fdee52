"""Parse cells as ids, text, numbers and booleans, in any file format. Invalid values raise ValueError."""

import math
import re
import unicodedata
from datetime import datetime, time
from functools import lru_cache

from groundboard.readers.files.errors import quote_value

_INTEGER_AS_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)\.0")
_ROUNDED_BY_EXCEL = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]{2}")
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Thousands separators match only where they cannot be decimal: 1,234.5, 1.234,5, 1,234,567 and 1 234.
_GROUPED_NUMBER = re.compile(r"[-+]?[0-9]{1,3}(?:([ '])[0-9]{3}|([.,])[0-9]{3}(?=[.,]))(?:[ '.,][0-9]+)*")
_EXACT_FLOAT_LIMIT = 2**53
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "0.0", "falsch", "faux", "falso"), False),
}


class NotTextError(ValueError):
    """A list or an object was found where text is required."""


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and (not value or value.isspace()))


def parse_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        raise NotTextError(f"this is {kind}, not text. Put the text itself here.")
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOAT_LIMIT:
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def parse_id(value: object) -> str:
    """Parse an id. `007` stays `007`; `7`, `7.0`, `"7"` and `"7.0"` are one id; a blank becomes ""."""
    text = (value if type(value) is str else parse_text(value)).strip()
    if (type(value) is float and abs(value) >= _EXACT_FLOAT_LIMIT) or (
        "+" in text and _ROUNDED_BY_EXCEL.fullmatch(text)
    ):
        raise ValueError(f"{quote_value(text)} was saved as a number and has lost digits. Save ids as text.")
    return text[:-2] if "." in text and _INTEGER_AS_FLOAT.fullmatch(text) else text


@lru_cache(maxsize=4096)
def normalize_keyword(text: str) -> str:
    """Normalize `text` for comparison: "Billing " and "billing." both become `billing`."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def parse_bool(value: object) -> bool:
    text = normalize_keyword(parse_text(value))
    if text not in _BOOLEANS:
        raise ValueError(f"{quote_value(value)} is neither true nor false. Write one of those.")
    return _BOOLEANS[text]


def parse_number(value: object) -> float | None:
    """Return `value` as a finite number, or None. In text, a comma is a decimal comma."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value).strip().replace("−", "-")
        if grouped := _GROUPED_NUMBER.fullmatch(text):
            text = text.replace(grouped[1] or grouped[2], "")
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if abs(value) < 1e300 and not math.isnan(value) else None


def build_natural_sort_key(name: str) -> str:
    """Return a sort key by which v2 comes before v10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())
