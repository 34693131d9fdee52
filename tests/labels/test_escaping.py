import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from groundboard.readers.files.spreadsheet import MAX_CELL_LENGTH, escape_cell, render_csv
from groundboard.views.markdown import escape_markdown

MARKUP = st.lists(st.sampled_from([*"\\`*_[]()<>|~#!&-+=.:@\n 1a", "http://x.io", "&amp;", "<b>"])).map(
    "".join
)


@given(MARKUP)
def test_escaped_text_renders_literally_alone_and_in_a_table(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    for source in (escape_markdown(text), f"| {escape_markdown(text)} |\n| --- |"):
        tokens = parser.parse(source)
        assert {token.tag for token in tokens} <= {"", "p", "table", "thead", "tr", "th"}
        parts = [part for token in tokens for part in token.children or ()]
        assert {part.type for part in parts} <= {"text"}
        assert "".join(part.content for part in parts).replace("\u2060", "") == " ".join(text.split())


@pytest.mark.parametrize("autolink", ["@ana", "#12", "GH-12", "https://x.io", "www.x.io", "a@x.io", ":tada:"])
def test_github_autolinks_are_escaped(autolink):
    assert autolink not in escape_markdown(f"see {autolink}")


@given(st.text('=+-@\t\r\n;," 1a(|'), st.sampled_from(",;"))
def test_no_csv_cell_is_a_formula_under_either_separator(text, separator):
    content = render_csv(pd.DataFrame({"id": ["a"], "text": [text]})).decode("utf-8-sig")
    for row in csv.reader(io.StringIO(content, newline=""), delimiter=separator):
        for cell in row:
            assert not cell.startswith(("=", "+", "@"))
            assert not cell.startswith("-") or (cell.startswith("- ") and "(" not in cell.splitlines()[0])


def test_long_text_is_truncated_and_numbers_stay_numeric():
    assert len(escape_cell("😀" * 20_000).encode("utf-16-le")) <= 2 * MAX_CELL_LENGTH
    table = pd.DataFrame({"é": [-2.5, 2.0, None], "b": "x"})
    assert render_csv(table) == "\ufeffé,b\r\n-2.5,x\r\n2,x\r\n,x\r\n".encode()
