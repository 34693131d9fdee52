from hypothesis import given
from hypothesis import strategies as st

from groundboard.screen import unsupported_spans
from groundboard.views.diff import MAX_WORDS, find_changed_spans, split_diff_segments

TOKENS = [
    "the",
    "refund",
    "$5",
    "1,000",
    " ",
    "\n",
    "\t",
    ".",
    "<b>",
    "&amp;",
    "退货",
    "ضمان",
    "İ",
    "e\u0301",
]
TEXTS = st.lists(st.sampled_from(TOKENS) | st.text(max_size=4), max_size=30).map("".join)


def join_segments(segments):
    return "".join(text for segment in segments for text, _ in segment.parts)


@given(TEXTS, TEXTS, TEXTS)
def test_segments_reproduce_the_text_and_unmarked_text_is_shared(before, after, context):
    diffs = [
        split_diff_segments(text, spans, unsupported_spans(text, context, ""))
        for text, spans in zip((before, after), find_changed_spans(before, after), strict=True)
    ]
    assert [join_segments(diff) for diff in diffs] == [before, after]
    unchanged_before, unchanged_after = (
        join_segments(segment for segment in diff if not segment.is_changed) for diff in diffs
    )
    assert "".join(unchanged_before.split()) == "".join(unchanged_after.split())


def test_words_are_compared_whole_and_scripts_without_spaces_by_character():
    assert find_changed_spans("within 30 days", "within 300 days") == ([(7, 9)], [(7, 10)])
    assert find_changed_spans("可以退货", "可以换货") == ([(2, 3)], [(2, 3)])


def test_very_long_answer_has_no_diff():
    assert find_changed_spans("word " * (MAX_WORDS + 1), "other") == ([], [])
