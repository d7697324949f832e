import pytest

from ina_async.text import escape_control_characters, escape_multiline_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("größe 'C:\\data' ≤ 3", "größe 'C:\\data' ≤ 3"),
        ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
        ("1\u00a0000 a\u200cb", "1\u00a0000 a\u200cb"),
        ("one\r\ntwo", r"one\r\ntwo"),
        ("\x9b2J \u202e \udcff", r"\x9b2J \u202e \udcff"),
    ],
)
def test_only_control_characters_are_escaped_and_only_once(text, expected):
    assert escape_control_characters(text) == expected
    assert escape_control_characters(expected) == expected


def test_multiline_text_keeps_only_tabs_and_line_breaks():
    assert escape_multiline_text("a\tb\r\nc\rd\x1b\n") == "a\tb\r\nc\\rd\\x1b\n"
