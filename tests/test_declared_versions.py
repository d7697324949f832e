"""Checks that `bootstrap.py lowest` covers every dependency and part. CI runs that command."""

import runpy
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PLUGIN_PYPROJECTS = sorted(ROOT.glob("plugins/*/pyproject.toml"))
DEVELOPMENT_EXTRAS = {"test", "lint", "benchmarks"}


def read_requirements(path):
    """Return the user-facing requirements by extra, with the base ones under "core"."""
    project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
    groups = {"core": project["dependencies"], **project.get("optional-dependencies", {})}
    return {name: group for name, group in groups.items() if name not in DEVELOPMENT_EXTRAS}


@pytest.mark.parametrize(
    "path", [ROOT / "pyproject.toml", *PLUGIN_PYPROJECTS], ids=lambda path: path.parent.name
)
def test_every_runtime_dependency_has_a_lower_bound(path):
    for group in read_requirements(path).values():
        for requirement in map(Requirement, group):
            is_self_reference = requirement.name == "ina_async" and requirement.extras
            operators = [clause.operator for clause in requirement.specifier]
            assert is_self_reference or ">=" in operators, requirement


def test_every_extra_and_plugin_has_a_short_search():
    parts = {
        *read_requirements(ROOT / "pyproject.toml"),
        *(path.parent.name for path in PLUGIN_PYPROJECTS),
    }
    for script in ("bootstrap.py", "tests/short_searches.py"):
        assert set(runpy.run_path(str(ROOT / script))["PARTS"]) == parts
