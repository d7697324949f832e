import io
import json

import pytest

from ina_async.cli.output_parser import read_score


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("\r1\r2\r3\n0.25\r\n\n", 0.25),
        ("epoch 1\repoch 2\r0.25\n", 0.25),
        ("\r 50%\r    \r0.25\n", 0.25),
        ('\r1\r{"score": 1, "text": "a\u2028b"}', {"score": 1, "text": "a\u2028b"}),
        (
            json.dumps({"score": 1, "curve": [0.125] * 10**4}),
            {"score": 1, "curve": [0.125] * 10**4},
        ),
        ("x" * 5 * 2**20 + "\n0.25", 0.25),
        ("\r1\r2\r30.25\n", "progress counter"),
        ("start\n\r30.25\n", "progress counter"),
        ("loading\r0.5\r1.025\n", "progress counter"),
        ("2024_01", "not a number"),
        ("loss" + " " * 5 * 2**20 + "3\n", "longer than 4 MB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_score_is_parsed_only_from_an_unambiguous_last_line(output, expected):
    score = read_score(io.BytesIO(output.encode()))
    assert expected in str(score) if isinstance(expected, str) else score == expected
