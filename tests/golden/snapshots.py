"""Normalize observations into JSON snapshots, and compare a snapshot with the released one."""

import math
import re

_IDENTIFIER = re.compile(r"[a-z0-9][\w.~@:+-]*|")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT")
# The values of these keys are user data or stored values, even where they contain spaces.
_DATA_KEYS = re.compile(
    r"query|context|response|ground_truth|extra|description|text|replaces|claim|quote|title|pattern|note"
    r"|\w+_reason"
)
_JSON_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


def remove_prose(value, key=""):
    """Return `value` without messages and timestamps. Numbers, identifiers and user data remain.

    A list keeps its length: a removed item becomes an empty object, which matches any value.
    """
    if isinstance(value, dict):
        items = ((name, remove_prose(item, name)) for name, item in value.items())
        return {name: item for name, item in items if item != {}}
    if isinstance(value, list):
        return [remove_prose(item, key) for item in value]
    if isinstance(value, str) and not _DATA_KEYS.fullmatch(key):
        return value if _IDENTIFIER.fullmatch(value) and not _TIMESTAMP.match(value) else {}
    return value


def collect_key_types(value, path=""):
    """Return the JSON type at each nested key path, such as `{"variants[].cases": "number"}`."""
    types = {path: _JSON_TYPES[type(value)]} if path else {}
    children = []
    if isinstance(value, dict):
        children = [(f"{path}.{key}".removeprefix("."), item) for key, item in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[]", item) for item in value]
    for child_path, child in children:
        for key, json_type in collect_key_types(child, child_path).items():
            # Among a list's items, the first type that is not null counts.
            if types.get(key, "null") == "null":
                types[key] = json_type
    return types


def find_differences(expected, observed, path=""):
    """Yield a line for each removed key and changed value. Added keys are not differences."""
    if isinstance(expected, dict) and (isinstance(observed, dict) or not expected):
        for key, item in expected.items():
            if key in observed:
                yield from find_differences(item, observed[key], f"{path}/{key}")
            else:
                added_keys = [name for name in observed if name not in expected]
                hint = f" (new keys beside it: {', '.join(added_keys[:5])})" if added_keys else ""
                yield f"removed {path}/{key}{hint}"
    elif isinstance(expected, list) and isinstance(observed, list) and len(expected) == len(observed):
        for index, items in enumerate(zip(expected, observed, strict=True)):
            yield from find_differences(*items, f"{path}/{index}")
    elif not _is_equal(expected, observed):
        yield f"changed {path}: expected {expected!r:.300}, observed {observed!r:.300}"


def _is_equal(expected, observed):
    if isinstance(expected, float) and isinstance(observed, int | float):
        return math.isclose(expected, observed, rel_tol=1e-6, abs_tol=1e-9)
    return expected == observed and isinstance(expected, bool) == isinstance(observed, bool)
