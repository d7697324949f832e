"""Finds a value that a score pattern skips, such as the `nan` of "loss: nan" for `loss: ([0-9.]+)`.

Otherwise the pattern's last match would be a stale value from an earlier line. A value is *missed*
if the pattern would capture a number in its position, and its *label*, the word before it, is that
of the last captured number or occurs in the pattern.
"""

import re
from collections import deque
from itertools import product

#: The ways in which programs print a number that is not finite, or that is absent.
UNDEFINED_VALUE = (
    r"(?i:[-+]?(?:1\.#\w+|(?:nan(?:\(\w*\))?|inf(?:inity)?|∞|none|null|nil|n/?a|undefined)(?!\w)))"
)
UNDEFINED_VALUE_PATTERN = re.compile(rf"(?<![\w.]){UNDEFINED_VALUE}")
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
#: Matches the last word of a line such as "loss: diverged".
FINAL_WORD = r"(?<=[:=]) *+[^\s\d:=]++(?=\s*$)"
VALUE_PATTERN = re.compile(rf"(?<![\w.])(?:{UNDEFINED_VALUE}|{NUMBER})|{FINAL_WORD}")
#: Matches repeated spaces except the last, and spaces before punctuation. Indentation is kept.
EXTRA_SPACES_PATTERN = re.compile(r"(?<=\S) +(?=[ ,;)\]]|$)")
#: Matches the spaces between a separator and a value, as in "loss= 9.5".
LEADING_SPACES_PATTERN = re.compile(rf"(?<![^:=(\[]) ++(?=[-+.]?\d|{UNDEFINED_VALUE})")
WORD_PATTERN = re.compile(r"[^\W\d_]+")
#: Matches the parts of a regular expression whose letters are not literal text.
ESCAPE_PATTERN = re.compile(r"\\.|\[.*?\]|\?P<\w+>")
#: These two keep the time for a line proportional to its length.
MAX_LABEL_DISTANCE = 200
MAX_CANDIDATE_COUNT = 100


def get_label(line: str, position: int) -> str:
    """Return the last word before `position` that is not a value, or "" if there is none."""
    prefix = line[max(position - MAX_LABEL_DISTANCE, 0) : position]
    words = WORD_PATTERN.findall(VALUE_PATTERN.sub(" ", prefix))
    return str(words[-1]).lower() if words else ""


def get_padding_variants(line: str) -> list[str]:
    """Return `line`, and its forms without the padding that a format such as `%6.2f` adds."""
    collapsed = EXTRA_SPACES_PATTERN.sub("", line)
    return list(dict.fromkeys([line, collapsed, LEADING_SPACES_PATTERN.sub("", collapsed)]))


def find_missed_value(
    last_match: re.Match[str], group: str | int, label: str, line: str, start: int
) -> str | None:
    """Return the last value in `line[start:]` that `group` misses.

    `label` is the word that preceded the group's capture in `last_match`.
    """
    pattern, number_text = last_match.re, last_match[group]
    labels = {label, *WORD_PATTERN.findall(ESCAPE_PATTERN.sub(" ", pattern.pattern).lower())}
    remainder = line[start:].lower()
    if not any(word in remainder for word in labels):
        return None
    # With neither a label nor a context, any timestamp or counter would pass for a missed number.
    has_context = label or not pattern.search(f"text {number_text} text")
    value_pattern = VALUE_PATTERN if has_context else UNDEFINED_VALUE_PATTERN
    last_head = last_match.string[: last_match.start(group)]
    last_padding = last_head[len(last_head.rstrip()) :]
    for value in reversed(deque(value_pattern.finditer(line, start), MAX_CANDIDATE_COUNT)):
        if get_label(line, value.start()) not in labels:
            continue
        # An undefined value in the position of another group would also prevent a match.
        head = UNDEFINED_VALUE_PATTERN.sub(number_text, line[: value.start()])
        tail = UNDEFINED_VALUE_PATTERN.sub(number_text, line[value.end() :])
        heads = {head + number_text, head.rstrip() + last_padding + number_text}
        heads = {variant for text in heads for variant in get_padding_variants(text)}
        tails = get_padding_variants(number_text + tail)
        for head, tail in product(heads, tails):
            span = len(head) - len(number_text), len(head)
            matches = pattern.finditer(head + tail.removeprefix(number_text))
            if any(match.span(group) == span for match in matches):
                return value[0].strip()
    return None
