"""Parse numbers, prices, percentages, times and dates, so that two spellings of one value are equal."""

# ruff: noqa: SIM905 - word lists read best as plain text

import re
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import NamedTuple


class NumberMention(NamedTuple):
    start: int
    end: int
    values: tuple[Hashable, ...]
    """The possible values: 03/04/2026 has two. Empty for a word such as the "one" of "no one"."""
    implied_values: tuple[Hashable, ...] = ()
    """The less specific values that it also supports, as a date supports its year."""


_SMALL_NUMBERS = {
    word: value
    for value, word in enumerate(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
        "sixteen seventeen eighteen nineteen".split()
    )
}
_TENS = {
    word: 10 * tens
    for tens, word in enumerate("twenty thirty forty fifty sixty seventy eighty ninety".split(), 2)
}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "bn": 10**9}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_UNITS = {
    name: unit
    for unit, names in {
        "$": ("$", "usd", "dollar", "dollars"),
        "€": ("€", "eur", "euro", "euros"),
        "£": ("£", "gbp", "pound", "pounds"),
        "%": ("%", "percent", "per cent"),
    }.items()
    for name in names
}

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_ORDINAL_SUFFIX = r"(?:st|nd|rd|th)"
_YEAR = r"[12]\d{3}\b"
_SCALE = f"(?:{'|'.join(_SCALES)})"
_BELOW_100 = (
    rf"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{'|'.join(list(_SMALL_NUMBERS)[1:10])}))?"
    rf"|{'|'.join(_SMALL_NUMBERS)})\b"
)

_NUMBER_MENTION = re.compile(
    rf"""(?:(?<!\w)|(?=[$€£]))(?=[-−\d$€£.adefgjmnostuz])(?:
      (?P<iso>\d{{4}}[-/]\d\d?[-/]\d\d?)(?!\d)
    | (?P<numeric_date>\d\d?[./-]\d\d?[./-]{_YEAR})
    | (?P<named_date>
          {_DAY}{_ORDINAL_SUFFIX}?[ -](?:of[ ])?{_MONTH}(?:\.?[ ]?,?[ -]{_YEAR})?
        | {_MONTH}\.?[ ]{_DAY}{_ORDINAL_SUFFIX}?\b(?![.,:]\d)(?:[ ]?,?[ ]{_YEAR})?
        | {_MONTH}\.?,?[ ](?:of[ ])?{_YEAR})
    | (?P<time>\d\d?(?::\d\d)?[ ]?[ap](?:m\b|\.m\b\.?) | \d\d?:\d\d(?!\d))
    | (?P<version>\d{{1,9}}(?:\.\d{{1,9}}){{2,9}})
    | (?P<minus>(?<=[ (])(?<!\d[ ])[-−](?=[\d$€£]))? (?:(?P<before>[$€£]|usd|eur|gbp)[ ]?)?
      (?: (?P<digits>\d{{1,3}}(?:,\d{{3}}){{1,9}}(?!\d)(?:\.\d{{1,30}})? | \d{{1,30}}(?:\.\d{{1,30}})?
                     | (?<!\.)\.\d{{1,30}})
          (?:{_ORDINAL_SUFFIX}\b | [ ](?P<scale>{_SCALE})\b | (?P<short_scale>k|bn|(?(before)m|k))\b)?
        | (?P<words>(?:{_BELOW_100}|a(?=[ ]{_SCALE}\b))
                    (?:[ ]{_SCALE}\b(?:[ ](?:and[ ])?{_BELOW_100})?){{0,6}}))
      (?:[ -]?(?P<after>%|[$€£](?![ ]?\d)|(?:per[ ]?cent|dollars?|euros?|pounds?|usd|eur|gbp)\b))?
    | (?P<single>(?:an?|per|each)(?=[ ](?:hour|day|week|month|year)\b))
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_TIME_UNIT = re.compile(r"[ -](?:\w{1,12} )?(?:minute|hour|day|week|month|year)\b", re.IGNORECASE)
# "There are two ways" counts the answer's own points.
_ENUMERATION_NOUN = re.compile(
    r" (?:\w{1,12} )?(?:ways|options|things|steps|reasons|points to)\b", re.IGNORECASE
)
_COUNTED_NOUN = re.compile(r"[ -]?(?!(?:to|and|or|per|each)\b)[a-z]", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")


def find_numbers(text: str) -> Iterator[NumberMention]:
    for match in _NUMBER_MENTION.finditer(text.replace("\xa0", " ").replace("\u202f", " ")):
        yield NumberMention(*match.span(), *_parse_mention(match))


def collect_number_values(text: str) -> set[Hashable]:
    """Return every value that `text` states or implies."""
    return {value for mention in find_numbers(text) for value in mention.values + mention.implied_values}


type _MentionValues = tuple[tuple[Hashable, ...], tuple[Hashable, ...]]


def _parse_mention(match: re.Match[str]) -> _MentionValues:
    text = match[0].lower()
    if match["digits"] or match["words"]:
        return _parse_amount(match)
    if match["single"]:
        return (), (1,)
    if match["version"]:
        return (text,), ()
    numbers = [int(digits) for digits in _DIGITS.findall(text)]
    if match["time"]:
        return _parse_time(text, *numbers)
    if match["iso"]:
        return _expand_dates((numbers[0], numbers[1], numbers[2]))
    if match["numeric_date"]:
        first, second, year = numbers
        return _expand_dates((year, first, second), (year, second, first))
    month = next(number for number, name in enumerate(_MONTHS, 1) if name in text)
    return _expand_dates(
        (max(numbers) if max(numbers) > 31 else 0, month, min(numbers) if min(numbers) <= 31 else 0)
    )


def _expand_dates(*dates: tuple[int, int, int]) -> _MentionValues:
    """Return `dates` and the values they imply. Each is (year, month, day), with 0 for a missing part."""
    implied_values: list[Hashable] = []
    for year, month, day in dates:
        implied_values += [(0, month, day), (year, month, 0), *filter(None, (year, day))]
    return dates, tuple(implied_values)


def _parse_time(text: str, hour: int, minute: int = 0) -> _MentionValues:
    if text[-1].isdigit():
        hours = [hour, hour + 12] if 0 < hour < 12 and text[0] != "0" else [hour]
    else:
        hours = [hour % 12 + (12 if "p" in text else 0)]
    return tuple(f"{candidate_hour}:{minute:02}" for candidate_hour in hours), (hour,)


def _parse_amount(match: re.Match[str]) -> _MentionValues:
    if match["digits"]:
        scale = (match["scale"] or match["short_scale"] or "").lower()
        value = Decimal(match["digits"].replace(",", "")) * (
            _SCALES.get(scale) or _SHORT_SCALES.get(scale, 1)
        )
    else:
        value = Decimal(_parse_number_words(match["words"].lower()))
    if match["minus"]:
        value = -value
    if unit := match["before"] or match["after"]:
        return ((_UNITS[unit.lower()], value),), (value,)
    if match[0].lower() == "one" and not _TIME_UNIT.match(match.string, match.end()):
        return (), (value,)
    if match["words"] and _ENUMERATION_NOUN.match(match.string, match.end()):
        return (), (value,)
    if _COUNTED_NOUN.match(match.string, match.end()):
        return (value,), ()
    # A bare number, as in a table cell or "5 to 10%", may have any unit.
    return (value,), tuple((unit, value) for unit in "$€£%")


def _parse_number_words(words: str) -> int:
    total = group = 0
    for word in words.replace("-", " ").split():
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group += _SMALL_NUMBERS.get(word) or _TENS.get(word, 0)
    return total + group
