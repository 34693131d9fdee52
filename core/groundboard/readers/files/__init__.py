"""Read cases, answers, results and labels as records, from any supported file format."""

from groundboard.readers.files.errors import ErrorCollector
from groundboard.readers.files.reader import SUPPORTED_SUFFIXES, read_records, supports_null
from groundboard.readers.files.records import FileRecord, normalize_column_name
from groundboard.readers.files.values import (
    is_blank,
    normalize_keyword,
    parse_bool,
    parse_id,
    parse_number,
    parse_text,
)

__all__ = [
    "SUPPORTED_SUFFIXES",
    "ErrorCollector",
    "FileRecord",
    "is_blank",
    "normalize_column_name",
    "normalize_keyword",
    "parse_bool",
    "parse_id",
    "parse_number",
    "parse_text",
    "read_records",
    "supports_null",
]
