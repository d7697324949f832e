import collections
import logging
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ina_async.backends.serialization.log_records import deserialize_record, serialize_record


def create_record(message, *arguments, exc_info=None):
    return logging.LogRecord("name", logging.INFO, "file.py", 1, message, arguments, exc_info)


def transfer_record(record):
    return deserialize_record(serialize_record(record))


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("100% literal", ()),
        ("%s %r %d %.2f", (np.float32(0.1), np.float64(1), np.int64(3), np.array([0.5]).sum())),
        ("%.1f %d", (np.array(0.5), np.array(2))),
        ("%s %r %s", (threading.Lock(), np.eye(2), pd.Series([1]))),
        ("%(path)r", (collections.UserDict(path=Path("data")),)),
        ("%s", (collections.Counter("aab"),)),
        ({"nested": [{1}, (b"\n", "\udc80")]}, ()),
    ],
)
def test_message_is_unchanged(message, arguments):
    record = create_record(message, *arguments)
    assert transfer_record(record).getMessage() == record.getMessage()


def test_arguments_keep_their_structure_and_types():
    arguments = ({"password": "hunter2"}, Path("data"), np.int64(3))
    assert transfer_record(create_record("%s %s %s", *arguments)).args == arguments


def test_formatter_can_redact_the_traceback():
    class RedactingFormatter(logging.Formatter):
        def formatException(self, exc_info):
            return super().formatException(exc_info).replace("hunter2", "***")

    try:
        raise ValueError("hunter2")
    except ValueError:
        record = create_record("failed", exc_info=sys.exc_info())
    text = RedactingFormatter().format(transfer_record(record))
    assert text.split() == RedactingFormatter().format(record).split()
    assert text.endswith("ValueError: ***")
