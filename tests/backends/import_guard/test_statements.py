import math
import textwrap
from pathlib import Path

import pytest

from ina_async.backends.import_guard.guard import ImportGuard
from ina_async.backends.import_guard.statements import StatementRunner

EXCLUSIVE_CREATIONS = {
    "makedirs": "os.makedirs('output/logs')",
    "loop": "for name in 'abc': Path(name).mkdir()",
    "file": "with open('lock', 'x') as file: file.write('header')",
    "symlink": "os.symlink('.', 'latest')",
    "replaced error": """
        try:
            os.mkdir('output')
        except FileExistsError:
            sys.exit('output exists')
    """,
    "check": """
        if os.path.exists('output'):
            raise RuntimeError('output exists')
        os.mkdir('output')
    """,
}


def repeat_import(source):
    source = f"import os, sys\nfrom pathlib import Path\n{textwrap.dedent(source)}\nDONE = True"
    code, namespace, guard = compile(source, "module.py", "exec"), {}, ImportGuard()
    exec(code, {})
    namespace["__file__"] = "module.py"
    runner = StatementRunner(namespace, lambda: source, guard.protection, -math.inf)
    with guard.enable_protection(lambda: -math.inf), runner.continue_after_error():
        exec(code, namespace)
    return namespace


@pytest.mark.parametrize("name", EXCLUSIVE_CREATIONS)
def test_import_completes_although_the_parent_has_created_its_paths(name):
    assert repeat_import(EXCLUSIVE_CREATIONS[name])["DONE"]


def test_unrelated_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        repeat_import("1 / (not os.path.exists('marker')); Path('marker').touch()")


def test_trials_append_to_a_file_that_a_module_creates_exclusively(programs):
    module = """
        import os
        os.makedirs(f"{__name__}_output")
        results = open(f"{__name__}_output/results.csv", "x", buffering=1)
        results.write("header\\n")
    """
    programs.write(module, "eager.py")
    programs.write(module, "lazy.py")
    script = """
        import os, eager, ina_async as ina

        def objective(params):
            import lazy
            for module in (eager, lazy):
                print(number := ina.current_trial().number, file=module.results)
            return number or os._exit(1)

        ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync()
    """
    programs.run(programs.write(script))
    for name in ("eager", "lazy"):
        assert Path(f"{name}_output/results.csv").read_text() == "header\n0\n1\n"
