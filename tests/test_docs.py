"""Runs the docs' `python` and `console` blocks. A block with a title is written to that file."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from hatchling.build import build_wheel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")])]
CODE_BLOCK_PATTERN = re.compile(
    r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL
)


def find_code_blocks(page):
    return CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8"))


def install_wheel(project, monkeypatch):
    """Build a wheel as pip would, and make it importable by the programs that a test starts."""
    site_directory = Path("site").resolve()
    with chdir(project):
        wheel = build_wheel(str(site_directory.parent))
    shutil.unpack_archive(wheel, site_directory, "zip")
    monkeypatch.setenv("PYTHONPATH", str(site_directory))
    return site_directory


def has_runnable_code(page):
    return any(language in ("python", "console") for language, _, _ in find_code_blocks(page))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page.parent == ROOT else [pytest.mark.slow])
        for page in filter(has_runnable_code, PAGES)
    ],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_page_code_blocks_run(page, programs, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    code = {"python": "", "console": ""}
    for language, title, text in find_code_blocks(page):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text)
        elif language in code:
            code[language] += text
    for project in Path().glob("*/pyproject.toml"):
        install_wheel(project.parent, monkeypatch)
    assert "Traceback" not in programs.run(programs.write(code["python"])).stderr
    for line in code["console"].splitlines():
        assert subprocess.run(shlex.split(line), capture_output=True).returncode == 0, line


def test_links_and_anchors_resolve():
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"


def test_wheel_contains_package_data(monkeypatch):
    package = install_wheel(ROOT, monkeypatch) / "ina_async"
    file_names = {path.name for path in package.rglob("*")}
    assert {"py.typed", "ames.csv.gz", "NOTICE.md", "template.html"} <= file_names
