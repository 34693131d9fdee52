import contextlib
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from groundboard.model.errors import InputError
from groundboard.readers.files import limits, read_records
from tests.readers.files.helpers import FORMATS, build_workbook, write_rows

KNOWN_COLUMNS = {"id", "query", "ground_truth"}
ROWS = [
    {"id": "007", "query": 'Is the "café" plan €5, or more;\nless?', "ground_truth": " It’s €5"},
    {"id": "8", "query": "Größe?", "ground_truth": "3 m"},
]
allow_shared_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read_fields(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [record.fields for record in read_records(path, known_columns=KNOWN_COLUMNS)]


def get_error_message(path, content=None):
    with pytest.raises(InputError) as error:
        read_fields(path, content)
    assert path.name in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_rows_with_normalized_headers(tmp_path, suffix):
    rows = [dict(zip((" ID", "Query ", "Ground Truth"), row.values(), strict=True)) for row in ROWS]
    assert read_fields(write_rows(tmp_path / f"a.{suffix}", rows)) == ROWS


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_excel_encodings_and_separators_are_detected(tmp_path, encoding, separator, caplog):
    assert read_fields(write_rows(tmp_path / "a.csv", ROWS, encoding=encoding, separator=separator)) == ROWS
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("text", ["é", "£5", "½ cup ®", "“x”", "¿Qué año?", "µg ±3", "Où êtes-vous ?"])
def test_short_windows_1252_file_is_decoded(tmp_path, text):
    assert read_fields(tmp_path / "a.csv", f"id,query\n1,{text}\n".encode("cp1252"))[0]["query"] == text


@pytest.mark.parametrize("text", ["It costs €5.", "The fee is £20.", "It’s free.", "Ask José.", "Open 9–5."])
def test_single_windows_1252_character_late_in_a_file_is_decoded(tmp_path, text):
    rows = [{"id": str(index), "query": "Can I return it within thirty days?"} for index in range(10_000)]
    rows.append({"id": "last", "query": text})
    assert read_fields(write_rows(tmp_path / "a.csv", rows, encoding="cp1252")) == rows


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Jaka jest cena wysyłki i czy można zwrócić towar?", "cp1250"),
        ("Můžete mi říct, kdy přijde zboží?", "cp1250"),
        ("Siparişim nerede, şifremi nasıl değiştiririm?", "cp1254"),
        ("Какова гарантия?", "cp1251"),
        ("Ποια είναι η εγγύηση;", "cp1253"),
        ("送料はいくらですか。", "cp932"),
        ("我的订单在哪里？", "gbk"),
        ("Où est le colis expédié la semaine dernière ?", "mac_roman"),
        ("Wie lange gilt die Gewährleistung für Zubehör?", "mac_roman"),
    ],
)
def test_other_code_pages_are_decoded_with_a_warning(tmp_path, text, encoding, caplog):
    rows = [{"id": str(index), "query": text} for index in range(3)]
    assert read_fields(write_rows(tmp_path / "a.csv", rows, encoding=encoding)) == rows
    assert "a.csv is not UTF-8" in caplog.text
    assert next(letter for letter in text if not letter.isascii()) in caplog.text


def test_mostly_ascii_file_in_another_code_page_logs_a_warning(tmp_path, caplog):
    english = "Any item can be returned within thirty days of delivery. " * 400
    (row,) = read_fields(
        write_rows(tmp_path / "a.csv", [{"query": "Какова?", "id": english}], encoding="cp1251")
    )
    assert "a.csv is not UTF-8" in caplog.text
    assert row["query"] in caplog.text


@allow_shared_tmp_path
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0")),
    st.sampled_from(["", "\x1b[0m", '<meta charset="cp1251">', "+AGE- ~{ab~}", "のはにを" * 41, "a" * 99]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_misread(tmp_path, text, misleading_prefix, encoding):
    rows = [{"id": "1", "query": misleading_prefix + text}]
    assert read_fields(write_rows(tmp_path / "a.csv", rows, encoding=encoding)) == rows


def test_json_requires_a_unicode_encoding(tmp_path):
    for encoding in ("utf-8-sig", "utf-16"):
        assert read_fields(write_rows(tmp_path / "a.jsonl", ROWS, encoding=encoding)) == ROWS
    assert "not UTF-8" in get_error_message(write_rows(tmp_path / "a.jsonl", ROWS, encoding="cp1252"))


@pytest.mark.parametrize(
    "text",
    [
        'The "Q3 set, final\n\nid,query\n,\n1,"a, b"\n\n',
        "Query\nid;query;;\r\n1;a, b;;\r\n;;;\r\n",
        'sep=,\nid, query\n1, "a, b"\n',
        ',id,query\n0,1,"a, b"\n,id,query\n',
    ],
)
def test_titles_padding_and_empty_rows_are_skipped(tmp_path, text):
    assert read_fields(tmp_path / "a.csv", text) == [{"id": "1", "query": "a, b"}]


@pytest.mark.parametrize(
    "text",
    [
        '\n{"id": 1, "query": NaN}\r\n\r\n{"id": 2}',
        '[{"id": 1, "query": null}, {"id": 2}]',
        '{\n "id": 1,\n "query": null\n}\n{\n "id": 2\n}',
        '{"rows": [{"id": 1, "query": NaN}, {"id": 2}], "metrics": {}}',
        '{"object": "list", "data": [{"id": 1, "query": null}, {"id": 2}]}',
    ],
)
def test_json_layout_is_detected_from_content(tmp_path, text):
    assert read_fields(tmp_path / "a.jsonl", text) == [{"id": 1, "query": None}, {"id": 2}]


def test_lone_surrogate_is_replaced(tmp_path):
    assert read_fields(tmp_path / "a.jsonl", r'{"query": ["\ud83d \ud83d\ude00"]}') == [
        {"query": ["\ufffd 😀"]}
    ]


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.csv", 'id,query\n1,"a\nb"\n2,c,d\n', "line 4: there are more cells"),
        ("a.csv", 'id,query\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        ("a.csv", "id,query,Query\n", "two columns are named 'query'"),
        ("a.jsonl", '{"id": 1}\n{"id": \n3\n', "line 2: this is not valid JSON"),
        ("a.jsonl", '{"id": 1}\n{"id": \n3\n', "line 3: this is not an object"),
        ("a.json", '[\n{"id": 1}\n{"id": 2}]', "line 3: this is not valid JSON"),
        ("a.xlsx", "id,query", "not a valid .xlsx"),
        ("a.parquet", "id,query", "not a valid Parquet"),
        ("a.xls", "", "Save it as"),
        ("a.csv", None, "no such file"),
    ],
)
def test_errors_name_their_location(tmp_path, name, text, expected_message):
    assert expected_message in get_error_message(tmp_path / name, text)


def test_reported_errors_are_capped(tmp_path):
    assert len(get_error_message(tmp_path / "a.jsonl", "{}\n" + "oops\n" * 99).splitlines()) == 11


def test_workbook_cells_are_read_as_displayed(tmp_path):
    workbook = build_workbook(
        [["Cases"], [], ["id", "query", "ground_truth"], [7, "a_x000D_\nb", "same"], [8, "c"], [9]]
    )
    workbook.active["A4"].number_format = "000"
    workbook.active.merge_cells("C4:C5")
    workbook.create_sheet("Notes", 0).append(["Read me first"])
    workbook.save(tmp_path / "a.xlsx")
    rows = [tuple(row.values()) for row in read_fields(tmp_path / "a.xlsx")]
    assert rows == [("007", "a\nb", "same"), (8, "c", "same"), (9, "", "")]

    workbook.copy_worksheet(workbook["Sheet"])
    workbook.save(tmp_path / "a.xlsx")
    assert "'Sheet', 'Sheet Copy'" in get_error_message(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("=> yes", "cell B2: a formula"), ("x" * 40_000, "truncated")],
    ids=["formula", "long"],
)
def test_formula_or_truncated_workbook_cell_is_rejected(tmp_path, text, expected_message):
    assert expected_message in get_error_message(write_rows(tmp_path / "a.xlsx", [{"id": 1, "query": text}]))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_text_length_limit_is_enforced(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    assert (
        len(read_fields(write_rows(path, [{"id": 1, "query": "x" * limits.MAX_TEXT_LENGTH}]))[0]["query"])
        == limits.MAX_TEXT_LENGTH
    )
    assert "2,000,000 characters" in get_error_message(
        write_rows(path, [{"id": 1, "query": "x" * (limits.MAX_TEXT_LENGTH + 1)}])
    )


@pytest.mark.parametrize("depth", [51, 900, 100_000])
def test_nesting_limit_is_enforced(tmp_path, depth):
    assert "50 levels" in get_error_message(tmp_path / "a.jsonl", f'{{"query": {"[" * depth}{"]" * depth}}}')


@pytest.mark.parametrize("suffix", FORMATS)
def test_row_and_file_size_limits_are_enforced(tmp_path, suffix, monkeypatch):
    path = write_rows(tmp_path / f"a.{suffix}", ROWS)
    monkeypatch.setattr(limits, "MAX_ROWS", 1)
    assert "more rows than the limit" in get_error_message(path)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    assert "larger than the limit" in get_error_message(path)


def test_workbook_with_excessive_compression_ratio_is_rejected(tmp_path):
    path = write_rows(tmp_path / "a.xlsx", ROWS)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * (limits.RATIO_EXEMPT_BYTES + 1))
    assert "compression ratio exceeds the limit of 200" in get_error_message(path)


@allow_shared_tmp_path
@given(
    texts=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r")), min_size=1, max_size=4),
    suffix=st.sampled_from(["jsonl", "json", "csv", "tsv", "parquet"]),
)
def test_any_text_round_trips(tmp_path, texts, suffix):
    rows = [{"id": str(index), "query": text} for index, text in enumerate(texts)]
    assert read_fields(write_rows(tmp_path / f"a.{suffix}", rows)) == rows


@allow_shared_tmp_path
@given(suffix=st.sampled_from(FORMATS), position=st.floats(0, 1), noise=st.binary(min_size=1, max_size=6))
def test_corrupt_file_is_read_or_rejected(tmp_path, suffix, position, noise):
    path = write_rows(tmp_path / f"a.{suffix}", ROWS)
    content = path.read_bytes()
    offset = int(position * len(content))
    with contextlib.suppress(InputError):
        rows = read_fields(path, content[:offset] + noise + content[offset + len(noise) :])
        assert json.dumps(rows, ensure_ascii=False).encode()
