"""JMESPath expressions over a record, whose cells may hold JSON as text."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from groundboard.readers.files import normalize_column_name
from groundboard.readers.suite.cells import parse_nested

MAX_LISTED_PATHS = 60
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PATH_STEP = re.compile(rf'(\.\s*)?(?:"([^"]*)"|({_IDENTIFIER.pattern}))')
_LITERALS_AND_FILTERS = re.compile(r"'[^']*'|`[^`]*`|\[\?[^\]]*\]")


class FieldPath:
    """A compiled path. Its first step is a column, in any spelling; later steps are spelled exactly."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._expression = jmespath.compile(text)
        steps = _PATH_STEP.findall(_LITERALS_AND_FILTERS.sub(" ", text))
        self._column_by_name = {
            name: normalize_column_name(name) for dot, *forms in steps if not dot and (name := "".join(forms))
        }
        self.columns = frozenset(self._column_by_name.values())
        """The columns from which the path may start."""

    def find_value(self, fields: Mapping[str, Any]) -> Any:
        """Return the value at this path, or None. Raise ValueError if the path does not fit `fields`."""
        cells = {name: fields[column] for name, column in self._column_by_name.items() if column in fields}
        if not self.text.startswith("to_string("):  # `to_string` requests the cell's original JSON text.
            cells = {name: parse_nested(cell) for name, cell in cells.items()}
        try:
            return self._expression.search(cells)
        except JMESPathError, TypeError:
            raise ValueError(
                f"the path {self.text} does not fit this row. Check it against the row."
            ) from None


@lru_cache(maxsize=256)
def compile_path(text: str) -> FieldPath | None:
    """Compile `text`, or return None if it is not valid JMESPath and so can only be a column name."""
    try:
        return FieldPath(text)
    except JMESPathError, RecursionError:
        return None


def quote_path_key(key: str) -> str:
    return key if _IDENTIFIER.fullmatch(key) else json.dumps(key, ensure_ascii=False)


def list_leaf_paths(path: str, value: Any) -> list[str]:
    """Return the paths to the scalars within `value`, in the syntax of --map."""
    return list(islice(_iter_leaf_paths(path, value), MAX_LISTED_PATHS))


def _iter_leaf_paths(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _iter_leaf_paths(f"{path}.{quote_path_key(key)}", item)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from _iter_leaf_paths(f"{path}[0]" if len(value) == 1 else f"{path}[]", value[0])
    else:
        yield path
