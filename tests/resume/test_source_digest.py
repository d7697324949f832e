"""Source digests detect edits to an objective's code, and ignore everything else."""

import ast
import sys
from functools import partial
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main
from ina_async.resume.source_digest import (
    compute_digest,
    compute_source_digests,
    find_edited_sources,
    to_canonical_text,
)

PRINT_DIGESTS_SCRIPT = """
import functools, json, time
import ina_async as ina
import pkg.model
from ina_async.resume.source_digest import compute_source_digests
RATE, calls, TIMESTAMP = 2, [], time.time()
class Config:
    offset = 20
    def get_shift(self):
        return 30
config = Config()
def get_from_table():
    return 40
TABLE = {"key": get_from_table}
@functools.cache
def get_cached():
    return 10
def objective(params, power=2):
    calls.append(TIMESTAMP)
    from lazy_module import value
    if params["trials"]:
        power += 1
    power += params.trials
    total = get_cached() + config.offset + config.get_shift() + TABLE["key"]()
    return total + pkg.model.train(RATE)
trials = 70
space = ina.Space({"model": ina.Choice({"small": lambda: 60, "large": lambda: 50})})
print(json.dumps(compute_source_digests(objective, space)))
"""


def test_digests_identify_edited_sources_and_ignore_other_changes(programs):
    Path("pkg").mkdir()

    def get_digests(
        source=PRINT_DIGESTS_SCRIPT,
        file_name="a.py",
        lazy_module_source="value = 1",
        model_source="def train(rate): return rate",
    ):
        programs.write(lazy_module_source, "lazy_module.py")
        programs.write(model_source, "pkg/model.py")
        return ast.literal_eval(programs.run("-B", programs.write(source, file_name)).stdout)

    original_digests = get_digests()

    # Comments, a docstring, the file name, line numbers and an unused variable do not matter.
    equivalent_source = "# Comment.\n" + PRINT_DIGESTS_SCRIPT.replace(
        "    calls.append", '    """Docstring."""\n    # Comment.\n\n    calls.append'
    ).replace("trials = 70", "trials = 71")
    equivalent_digests = get_digests(equivalent_source, "b.py", "value = 1  # Comment.")
    assert equivalent_digests.keys() == original_digests.keys()

    edited_source = PRINT_DIGESTS_SCRIPT.replace("= 2,", "= 3,")
    edited_source = edited_source.replace("    power += params", "        power += params")
    for number in range(10, 51, 10):
        edited_source = edited_source.replace(str(number), "99")
    edited_digests = get_digests(
        edited_source, lazy_module_source="value = 2", model_source="def train(rate): return 1"
    )
    assert find_edited_sources(original_digests, edited_digests) == [
        "the constant Config.offset",
        "the constant RATE",
        "the function <lambda>",
        "the function Config.get_shift",
        "the function get_cached",
        "the function get_from_table",
        "the function objective",
        "the function train",
        "the module lazy_module",
    ]


def test_digest_is_same_on_every_python_version():
    source = """
def f(a, /, b: int = 0, *c, d=None) -> str:
    class Inner: ...
    return f"{a!r:>{b}} {c['x']}" + "é"
"""
    assert compute_digest(to_canonical_text(ast.parse(source))) == "f4511c858338"


def test_lambdas_on_same_line_are_distinguished():
    first, other, same_as_first = (lambda x: x + 1), (lambda x: x + 2), (lambda x: x + 1)
    get_digests = partial(compute_source_digests, space=ina.Space({"x": ina.Float(0, 1)}))
    assert get_digests(first) == get_digests(same_as_first) != get_digests(other)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "expected_error"), [("cfg.yaml", "now scores 600"), ("train", "the script train")]
)
def test_cli_run_detects_changed_config_or_script(file_name, expected_error, capsys):
    Path("space.toml").write_text("x = {type = 'float', low = 0, high = 1}")
    Path("cfg.yaml").write_text("5")
    Path("train").write_text('#!/bin/sh\necho "$(cat "$1")0$2"\n')
    arguments = ["run", "space.toml", "--store", "run.db", "--trials", "2"]
    arguments += ["--", "sh", "train", "cfg.yaml", "{x}"]
    assert main(arguments) == main(arguments) == 0
    path = Path(file_name)
    path.write_text(path.read_text().replace("5", "6").replace(")0", ")1"))
    assert main(arguments) == 1
    assert expected_error in capsys.readouterr().err


def test_cli_run_detects_edit_to_imported_module(capsys):
    Path("space.toml").write_text("x = {type = 'float', low = 0, high = 1}")
    Path("train.py").write_text("from models import get_score; print(get_score())")
    Path("models.py").write_text("def get_score(): return 1 if True else 2")
    arguments = ["run", "space.toml", "--store", "run.db", "--trials", "1"]
    arguments += ["--", sys.executable, "train.py", "{x}"]
    assert main(arguments) == 0
    Path("models.py").write_text("def get_score(): return 1 if True else 33")
    assert main(arguments) == 1
    assert "the module models.py" in capsys.readouterr().err
