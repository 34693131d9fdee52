"""Open text files, detecting their encoding."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from groundboard.readers.files.errors import ErrorCollector, quote_value

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16")
_CODE_PAGES = (*(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949, 950)), "gb18030", "mac-roman")


@contextmanager
def open_unicode(errors: ErrorCollector) -> Iterator[TextIO]:
    """Open a JSON or TOML file, whose standards allow no legacy encoding."""
    with errors.path.open("rb") as binary_file:
        encoding = json.detect_encoding(binary_file.read(4))
        binary_file.seek(0)
        with io.TextIOWrapper(binary_file, encoding) as text:
            try:
                yield text
            except UnicodeDecodeError as error:
                excerpt = error.object[max(error.start - 30, 0) : error.end + 10].decode(encoding, "replace")
                errors.raise_error(
                    f"the text near {quote_value(excerpt)} is not UTF-8. Save the file as UTF-8."
                )


def open_spreadsheet_text(errors: ErrorCollector) -> TextIO:
    """Open a CSV or TSV file in the most likely of Excel's encodings, according to chardet."""
    import chardet

    content = errors.path.read_bytes()
    detection = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES
    )
    encoding = detection["encoding"] or "utf-8"
    if encoding.lower() not in _UNICODE_ENCODINGS:
        # The encoding is a guess, so the warning includes a decoded excerpt.
        text = content.decode(encoding, "replace")
        index = next((index for index, character in enumerate(text) if not character.isascii()), 0)
        excerpt = quote_value(text[max(index - 15, 0) : index + 30])
        errors.on_warning(
            f"{errors.path} is not UTF-8, so it was read as {encoding}: {excerpt}. "
            'If that is garbled, save it as "CSV UTF-8" or .xlsx.'
        )
    return errors.path.open(encoding=encoding)
