import pytest

from groundboard.model.turns import get_first_question, parse_transcript, parse_turns

TRANSCRIPT = "\n System: Be brief.\nHuman:  Hi \r\nAI: Hello.\nUser: Why?"


def test_parse_transcript_keeps_the_whitespace_that_stored_keys_hash():
    assert [(turn.role, turn.text) for turn in parse_transcript(TRANSCRIPT)] == [
        ("system", "Be brief."),
        ("user", " Hi \r"),
        ("assistant", "Hello."),
        ("user", "Why?"),
    ]
    assert parse_turns(TRANSCRIPT)[1] == ("Human", "Hi")
    assert get_first_question(TRANSCRIPT).strip() == "Hi"


@pytest.mark.parametrize("query", ["", "Why?", "What does this log mean?\nUser: admin"])
def test_query_that_does_not_start_with_a_speaker_is_a_plain_question(query):
    assert parse_transcript(query) == []
    assert parse_turns(query) == [("", query)]
    assert get_first_question(query) == query
