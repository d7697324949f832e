"""Makes untrusted text safe to print."""

import re

#: C0 and C1 controls, line separators, bidirectional overrides, and surrogates, which have no
#: encoding. Other invisible characters, such as joiners, are ordinary text in some languages.
CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
#: Matches the text between tabs and line breaks. A carriage return alone is not a line break.
LINE_SEGMENT_PATTERN = re.compile(r"(?:[^\t\r\n]|\r(?!\n))+")


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with the characters that a terminal would execute escaped.

    The function is idempotent, so text may pass through it more than once.
    """
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def escape_multiline_text(text: str) -> str:
    """Like `escape_control_characters`, but keep tabs and line breaks, as a traceback needs."""
    return LINE_SEGMENT_PATTERN.sub(lambda match: escape_control_characters(match[0]), text)
