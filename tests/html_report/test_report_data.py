import ast
import json
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.html_report import report_data
from ina_async.html_report.live import StorePoller


def test_dict_literal_is_nested_and_has_labels_instead_of_objects():
    space = {"model": ina.Choice({"svm": {"C": ina.Int(3, 3)}}), "key": ina.Choice({"a": "secret"})}
    search = ina.Search(space, store="lab.db")
    search.ask()
    (row,) = report_data.build_rows(search.result())
    assert ast.literal_eval(row["dict_literal"]) == {"model": {"C": 3}, "key": "a"}
    changes = StorePoller(Path("lab.db")).poll_changes("")
    assert changes["trials"] == [row] and changes["summary"]["state"] == "Open for ask and tell"
    assert "secret" not in json.dumps(changes)


@pytest.mark.parametrize(
    "variants",
    [
        ["7", "-1234.5", "1.5E-07", "1,024", "2e10"],
        ["<Net at 0x7f3a9c0493c5>", "<Net at 0x7F3A00000000>"],
        ["request 3f2a-b91c-77d0", "request a0b1-1234-e5ff"],
        ["20.00 MiB", "1.5 GiB", "512 bytes"],
    ],
)
def test_errors_that_differ_only_in_numbers_are_grouped(variants):
    search = ina.Search({"x": ina.Float(0, 1)}, strategy="adaptive")
    # "bad face" consists of hexadecimal digits, but is not a number.
    for text in ["bad face", *variants]:
        search.tell(search.ask(), ValueError(f"got {text} here"))
    failure_groups = report_data.build_summary(search.result(), {"score": {}})["failure_groups"]
    assert list(map(len, failure_groups)) == [len(variants), 1]
