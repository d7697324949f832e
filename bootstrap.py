"""Creates `.venv` next to this file, then runs one command in it.

python bootstrap.py housing [OPTION ...]    the housing example
python bootstrap.py test [PYTEST OPTION ...]    the tests of the library and its plugins
python bootstrap.py lint    ruff, mypy and the import rules

These commands use temporary environments. PART is core, an extra or a plugin; the default is all.

python bootstrap.py lowest [PART ...]    a short search at the lowest declared versions
python bootstrap.py newest [PART ...]    the same at the newest versions, including Python's
python bootstrap.py test-on PYTHON [PYTEST OPTION ...]    the tests on a version such as 3.14

This command keeps its environment in the user's cache directory. It needs wine and micromamba.

python bootstrap.py wine [CHECK ...]    tests/windows_checks.py on Windows's Python, under Wine
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
RELATIVE_PYTHON_PATH = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ROOT / ".venv" / RELATIVE_PYTHON_PATH
UV_COMMAND = [PYTHON, "-m", "uv", "--quiet"]
PLUGINS = {
    "dask": "plugins/dask",
    "mlflow": "plugins/mlflow",
    "optuna": "plugins/optuna[dashboard]",
}
#: The packages that a user installs for each part.
PARTS = {
    "core": ["."],
    **{extra: [f".[{extra}]"] for extra in ("sklearn", "report", "housing")},
    **{name: [".", plugin] for name, plugin in PLUGINS.items()},
}
SOURCE_DIRECTORIES = ["ina_async", *(f"plugins/{name}/ina_async_{name}" for name in PLUGINS)]
TEST_PACKAGES = [".[test]", *PLUGINS.values()]
PYTEST_ARGUMENTS = ["-m", "pytest", "-n", "2"]
WINE_PYTHON_VERSION = "3.12"
#: The programs that the `wine` command needs, and how to install them.
WINE_PROGRAMS = {
    "wine": "on Debian, run `apt install wine wine64`",
    "wineserver": "on Debian, run `apt install wine wine64`",
    "micromamba": "conda-forge has it",
}
WINE_VARIABLES = {
    "WINEDEBUG": "-all",
    # numpy needs functions that Wine's C runtime lacks, so prefer Microsoft's. An empty value
    # disables a module: the installers of Mono and Gecko, and the debugger's crash dialog.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
}


def run_housing_example(*options):
    install_editable(".[housing]")
    run_command(PYTHON, "-m", "ina_async.examples.housing", *options, cwd=None)


def run_tests(*options):
    install_editable(*TEST_PACKAGES)
    run_command(PYTHON, *PYTEST_ARGUMENTS, *options)


def run_linters():
    install_editable(".[test,lint]", *PLUGINS.values())
    run_command(PYTHON, "-m", "ruff", "check")
    run_command(PYTHON, "-m", "ruff", "format", "--check")
    run_command(PYTHON, "-m", "mypy", *SOURCE_DIRECTORIES)
    run_command(PYTHON, "-c", "from importlinter.cli import lint_imports_command as main; main()")


def check_lowest_versions(*parts):
    # Old releases have wheels only for old Python versions.
    run_short_searches(parts, read_declared_python_versions()[0], "lowest-direct")


def check_newest_versions(*parts):
    run_short_searches(parts, read_declared_python_versions()[-1], "highest")


def run_tests_on_python(version, *options):
    with tempfile.TemporaryDirectory() as directory:
        if not (python := find_or_install_python(version, Path(directory))):
            sys.exit(f"Python {version} is not installed, and could not be downloaded")
        test_python = create_environment(Path(directory, "env"), python, TEST_PACKAGES)
        run_command(test_python, *PYTEST_ARGUMENTS, *options)


def run_checks_under_wine(*checks):
    for program, remedy in WINE_PROGRAMS.items():
        if not shutil.which(program):
            sys.exit(f"The wine command needs {program}, which is not on PATH; {remedy}")
    cache_directory = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "ina_async-wine")
    cache_directory.mkdir(parents=True, exist_ok=True)
    os.environ.update(WINE_VARIABLES, WINEPREFIX=str(cache_directory / "prefix"))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each process would compile scipy again.
    try:
        python = create_wine_environment(cache_directory)
        run_command("wine", "--version")
        run_under_wine(python, "-P", "tests/windows_checks.py", *checks)
    finally:
        try_command("wineserver", "--kill")  # This affects only the processes of WINEPREFIX.


def create_wine_environment(directory):
    """Install the checkout in a Windows virtual environment, and return its interpreter."""
    base_directory, environment_directory = directory / "python", directory / "env"
    python = environment_directory / "Scripts/python.exe"
    # Drive Z: is the root directory.
    os.environ["WINEPATH"] = f"Z:{base_directory};Z:{base_directory}/Library/bin".replace("/", "\\")
    if not python.exists():
        print(f"Installing Windows's Python {WINE_PYTHON_VERSION} in {directory}", flush=True)
        options = ["--yes", "--quiet", "--prefix", base_directory, "--platform", "win-64"]
        options += ["--override-channels", "--channel", "conda-forge"]
        run_command("micromamba", "create", *options, f"python={WINE_PYTHON_VERSION}")
        # This optional module calls a function that Wine 8 lacks.
        (base_directory / "DLLs/_wmi.pyd").unlink(missing_ok=True)
        run_under_wine("winecfg", "-v", "win10")
        # Wine maps this directory to \\localhost\share.
        (directory / "prefix/dosdevices/unc/localhost/share").mkdir(parents=True, exist_ok=True)
        venv_arguments = ["-m", "venv", "--without-pip", f"Z:{environment_directory}"]
        run_under_wine(base_directory / "python.exe", *venv_arguments)
    install_with_pip("uv")
    options = ["--python-platform", "windows", "--python-version", WINE_PYTHON_VERSION]
    options += ["--target", environment_directory / "Lib/site-packages"]
    run_command(*UV_COMMAND, "pip", "install", *options, "--reinstall-package", "ina_async", ".")
    return python


def run_under_wine(*command):
    # Wine's standard streams are unreliable on a terminal or a regular file, so use a pipe.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], cwd=ROOT, **streams) as process:
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    if process.returncode:
        sys.exit(process.returncode)


def read_declared_python_versions():
    pyproject_text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    return re.findall(r"Programming Language :: Python :: ([\d.]+)", pyproject_text)


def run_short_searches(parts, version, resolution):
    if unknown_parts := set(parts) - set(PARTS):
        sys.exit(f"Unknown part {unknown_parts.pop()!r}; expected one of {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as directory:
        if not (python := find_or_install_python(version, Path(directory))):
            print(f"SKIPPED: Python {version} is not installed, and could not be downloaded")
            return
        for part in dict.fromkeys(parts or PARTS):
            print(f"Short search for {part}: Python {version}, {resolution}", flush=True)
            part_python = create_environment(Path(directory, part), python, PARTS[part], resolution)
            # -P keeps tests/ off sys.path. Without scikit-learn, `import sklearn` must fail
            # rather than import tests/sklearn as a namespace package.
            run_command(part_python, "-P", "tests/short_searches.py", part)


def find_or_install_python(version, directory):
    """Return the path of a Python `version` interpreter, or None if none is available.

    If it is not installed, micromamba or uv downloads it into `directory`.
    """
    install_with_pip("uv")
    venv_directory = directory / "python"
    venv_command = [*UV_COMMAND, "venv", "--no-project", venv_directory, "--python"]
    if try_command(*venv_command, version, "--no-python-downloads"):
        return venv_directory / RELATIVE_PYTHON_PATH
    if micromamba := shutil.which("micromamba"):
        prefix = directory / "conda"
        arguments = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
        if try_command(micromamba, *arguments, f"python={version}"):
            return prefix / ("python.exe" if os.name == "nt" else "bin/python")
    return venv_directory / RELATIVE_PYTHON_PATH if try_command(*venv_command, version) else None


def create_environment(directory, python, packages, resolution="highest"):
    """Install the packages in a new environment, and return its interpreter."""
    run_command(*UV_COMMAND, "venv", "--no-project", "--python", python, directory)
    options = ["--python", directory, "--resolution", resolution]
    run_command(*UV_COMMAND, "pip", "install", *options, *to_editable_arguments(packages))
    return directory / RELATIVE_PYTHON_PATH


def install_editable(*packages):
    print(f"Installing {' '.join(packages)} in {ROOT / '.venv'}", flush=True)
    install_with_pip(*to_editable_arguments(packages))


def install_with_pip(*arguments):
    if not PYTHON.with_name("pip" + PYTHON.suffix).exists():
        venv.create(ROOT / ".venv", with_pip=True)
    run_command(PYTHON, "-m", "pip", "install", "-q", *arguments)


def to_editable_arguments(packages):
    return [argument for package in packages for argument in ("-e", package)]


def run_command(*command, cwd=ROOT):
    subprocess.run(command, cwd=cwd, check=True)


def try_command(*command):
    exit_code = subprocess.run(command, cwd=ROOT, capture_output=True).returncode
    if exit_code in (-signal.SIGINT, 128 + signal.SIGINT):
        sys.exit(128 + signal.SIGINT)
    return exit_code == 0


COMMANDS = {
    "housing": run_housing_example,
    "test": run_tests,
    "lint": run_linters,
    "lowest": check_lowest_versions,
    "newest": check_newest_versions,
    "test-on": run_tests_on_python,
    "wine": run_checks_under_wine,
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ina_async needs Python 3.11 or later")
    name, *arguments = sys.argv[1:] or [None]
    if (
        name not in COMMANDS
        or (name == "test-on" and not arguments)
        or (name == "lint" and arguments)
    ):
        sys.exit(__doc__)
    # The child process also receives Ctrl-C. Ignore it here, so that the child can exit cleanly.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        COMMANDS[name](*arguments)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
