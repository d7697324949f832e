import os
import textwrap
from pathlib import Path

import pytest

from ina_async.backends.import_guard.guard import ImportGuard

HEADER_WRITERS = {
    "write": "with open(PATH, 'w') as file: file.write('header\\n')",
    "write_and_read": "with open(PATH, 'w+') as file: file.write('header\\n'); file.seek(0)",
    "append": "with open(PATH, 'a') as file: file.write('header\\n')",
    "pathlib": "Path(PATH).write_text('header\\n')",
    "numpy": "numpy.savetxt(PATH, [], header='header', comments='')",
    "descriptor": """
        descriptor = os.open(PATH, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.write(descriptor, b'header\\n'); os.fsync(descriptor); os.close(descriptor)
    """,
    "unlink": """
        Path(PATH).unlink(missing_ok=True)
        with open(PATH, 'x') as file: file.write('header\\n')
    """,
    "rmtree": """
        shutil.rmtree('output'); os.makedirs('output')
        Path(PATH).write_text('header\\n')
    """,
    "replace": "Path('output/new').write_text('header\\n'); os.replace('output/new', PATH)",
    "rotate": """
        if os.path.exists(PATH): os.rename(PATH, 'output/backup')
        Path(PATH).write_text('header\\n')
    """,
    "copy": """
        with tempfile.TemporaryDirectory(dir='output') as directory:
            Path(directory, 'template').write_text('header\\n')
            shutil.copy(Path(directory, 'template'), PATH)
    """,
    "archive": """
        tarfile.open(PATH, 'w').close()
        Path(PATH).write_text('header\\n')
    """,
    "file_lock": "with filelock.FileLock('lock', timeout=30): Path(PATH).write_text('header\\n')",
}
MODULE_PREAMBLE = """
import filelock, numpy, os, shutil, tarfile, tempfile
from pathlib import Path
PATH = 'output/results.csv'
"""


def execute_protected(source, namespace):
    with ImportGuard(Path()).enable_protection(lambda: 0):
        exec(compile(source, "module.py", "exec"), namespace)


@pytest.mark.parametrize("name", HEADER_WRITERS)
def test_repeated_import_leaves_existing_files_unchanged(name):
    source = MODULE_PREAMBLE + textwrap.dedent(HEADER_WRITERS[name])
    os.mkdir("output")
    exec(source, {})
    with open("output/results.csv", "a") as file:
        file.write("row\n")
    execute_protected(source, {})
    assert Path("output/results.csv").read_text() == "header\nrow\n"
    assert os.listdir("output") == ["results.csv"]


def test_functions_that_a_module_keeps_work_normally_after_the_import():
    Path("results.csv").touch()
    original_open, namespace = open, {}
    execute_protected("from os import remove", namespace)
    namespace["remove"]("results.csv")
    assert not os.path.exists("results.csv")
    assert open is original_open


@pytest.mark.parametrize("statement", ["os.mkdir('slot')", "open('slot', 'x').close()"])
def test_exclusive_creation_still_fails_for_an_existing_path(statement):
    exec(f"import os; {statement}", {})
    with pytest.raises(FileExistsError):
        execute_protected(f"import os; {statement}", {})


@pytest.mark.slow
def test_file_that_a_crashed_import_left_partial_is_written_again(programs):
    module = """
        import os, ina_async as ina
        with open("data.txt", "w", buffering=1) as file:
            for index in range(10):
                print(index, file=file)
                if index == 3 and ina.current_trial().number == 0:
                    os._exit(1)
        ROWS = open("data.txt").readlines()
    """
    programs.write(module, "dataset.py")
    script = """
        import ina_async as ina

        def objective(params):
            import dataset
            return len(dataset.ROWS)

        print([t.score for t in ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync().trials])
    """
    assert programs.run(programs.write(script)).stdout == "[None, 10.0]\n"


def test_no_row_is_lost_when_a_worker_is_replaced(programs):
    module = """
        import csv, numpy
        flags = numpy.memmap(f"{__name__}.bin", mode="w+", shape=3)
        with open(f"{__name__}_closed.csv", "w") as file:
            file.write("header\\n")
        writer = csv.writer(output_file := open(f"{__name__}_open.csv", "w", newline=""))
        writer.writerow(["header"])

        def write_row(value):
            writer.writerow([value])
            with open(f"{__name__}_closed.csv", "a") as file:
                file.write(f"{value}\\n")
    """
    programs.write(module, "eager.py")
    programs.write(module, "lazy.py")
    Path("lazy_closed.csv").write_text("a row of an earlier run\n")
    script = """
        import os, eager, ina_async as ina

        def objective(params):
            import lazy
            eager.write_row(number := ina.current_trial().number)
            lazy.write_row(number)
            eager.flags[number] = 1
            return os._exit(1) if number == 1 else 0

        eager.write_row("before")
        ina.Engine(objective, {"x": ina.Int(0, 2)}).run_sync()
        eager.write_row("after")
    """
    programs.run(programs.write(script))
    assert list(Path("eager.bin").read_bytes()) == [1, 1, 1]
    for suffix in ("closed", "open"):
        eager_rows = Path(f"eager_{suffix}.csv").read_text().split()
        assert eager_rows == ["header", "before", "0", "1", "2", "after"]
        assert Path(f"lazy_{suffix}.csv").read_text().split() == ["header", "0", "1", "2"]
