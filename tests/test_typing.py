"""Strict mypy accepts the introductory docs, and finds mistakes in calls of the library."""

import re
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
TYPED_PROGRAM = """
from typing import TypedDict
import ina_async as ina

class Params(TypedDict):
    x: float

def objective(params: Params) -> float:
    return params["x"]

def is_allowed(params: Params) -> bool:
    return params["x"] > 0

ina.Engine(objective, {"x": ina.Float(0, 1)}, constraint=is_allowed, direction="maximize")
ina.Engine(objective, {"x": ina.Float(0, 1)}, direction="maximise")  # type: ignore[arg-type]
ina.Search({"x": ina.Float(0, 1)}, direction="maximise")  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_strict_mypy_accepts_docs_and_typed_params(programs, monkeypatch):
    pytest.importorskip("mypy")
    monkeypatch.setenv("MYPYPATH", str(PROJECT_ROOT))
    scripts = [programs.write(TYPED_PROGRAM)]
    for page in ("README.md", "docs/tutorial.md"):
        blocks = re.findall(r"```python\n(.*?)```", (PROJECT_ROOT / page).read_text(), re.DOTALL)
        scripts.append(programs.write("\n".join(blocks), f"{Path(page).stem}.py"))
    options = ["--strict", "--ignore-missing-imports", "--follow-imports=silent"]
    process = programs.start("-m", "mypy", *options, *scripts)
    assert process.communicate()[0].startswith("Success")
