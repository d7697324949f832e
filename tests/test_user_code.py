import runpy
import site
import textwrap

import pytest

from ina_async import user_code
from ina_async.user_code import DependencyGraph

OBJECTIVE_SOURCE = """
def objective(params):
    return globals()[params["function"]]()
"""


def find_reachable_function_names(source):
    namespace = {"__name__": "script"}
    exec(compile(OBJECTIVE_SOURCE + textwrap.dedent(source), "script.py", "exec"), namespace)
    return {function.__name__ for function in DependencyGraph(namespace["objective"]).functions}


@pytest.mark.parametrize(
    "source",
    [
        "import ina_async as ina\ndef main(): ina.Engine(objective)",
        "from ina_async import Engine\ndef main(): Engine(objective)",
        "from ina_async import Engine as Tuner\ndef main(): Tuner(objective)",
        "import ina_async\nclass Tuner(ina_async.Engine): pass\ndef main(): Tuner(objective)",
        "def main(): import ina_async as ina; ina.Engine(objective)",
        "def main(): from ina_async import Engine; Engine(objective)",
    ],
)
def test_dynamic_lookup_excludes_function_that_creates_the_engine(source):
    assert find_reachable_function_names(source) == {"objective"}


def test_dynamic_lookup_includes_function_that_uses_unrelated_engine_class():
    source = """
        import ina_async as ina

        class Engine:
            pass

        def train_model():
            ina.report(0, step=0)
            return Engine()
    """
    assert find_reachable_function_names(source) == {"objective", "train_model"}


@pytest.mark.parametrize(
    ("relative_path", "expected"),
    [
        ("env_models/model.py", True),
        ("env/model.py", True),
        ("env/packages_patched/model.py", True),
        ("site-packages-audit/model.py", True),
        ("env/packages/library.py", False),
        ("other_env/site-packages/library.py", False),
    ],
)
def test_only_package_directories_contain_installed_code(
    tmp_path, monkeypatch, relative_path, expected
):
    environment = tmp_path / "env"
    monkeypatch.setattr(site, "PREFIXES", [str(environment)])
    # As on Windows, the first entry is the environment's root.
    site_directories = [str(environment), str(environment / "packages")]
    monkeypatch.setattr(site, "getsitepackages", lambda: site_directories)
    is_user_file = runpy.run_path(user_code.__file__)["is_user_file"]
    assert is_user_file(str(tmp_path / relative_path)) is expected
