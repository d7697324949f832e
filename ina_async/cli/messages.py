"""The `@ina` lines that a running program prints to report a step or to log metrics.

For example: `@ina step=3 score=0.41 cost=0.02`.
"""

import re
import threading

import ina_async as ina

from .values import parse_number

#: Matches `@ina` at the start of a line. It also matches later in a line if `name=` follows,
#: because a progress bar does not terminate its line.
MESSAGE_PATTERN = re.compile(r"@ina(?:(?<![^\r\n]@ina)|(?=[ \t]+[\w./-]+=))[ \t]([^\r\n]*)")


class MessageSyntaxError(Exception):
    """An `@ina` line is malformed."""


class MessageHandler:
    """Translates one trial's messages into calls to `ina.log` and `ina.report`."""

    def __init__(self, score_name: str) -> None:
        self._score_name = score_name
        self._lock = threading.Lock()  # stdout and stderr are read on separate threads.

    def handle_lines(self, lines: str) -> None:
        for message in MESSAGE_PATTERN.finditer(lines):
            with self._lock:
                self._handle_message(message)

    def _handle_message(self, message: re.Match[str]) -> None:
        metrics = {}
        for field in message[1].split():
            name, _, text = field.partition("=")
            if not name or (number := parse_number(text)) is None:
                raise MessageSyntaxError(
                    f"in {message[0]!r}, {field!r} is not of the form name=number"
                )
            metrics[name] = number
        step = metrics.pop("step", None)
        uses_objective_name = step is not None and "score" not in metrics
        score = metrics.pop(self._score_name if uses_objective_name else "score", None)
        if metrics:  # Log first, because `ina.report` raises if the trial is pruned.
            ina.log(**metrics)
        if isinstance(step, int) and step >= 0 and score is not None:
            ina.report(score, step)
        elif step is not None or score is not None:
            raise MessageSyntaxError(
                f"{message[0]!r}: expected both a score and an integer step >= 0, as in "
                "'@ina step=3 score=0.41'"
            )
