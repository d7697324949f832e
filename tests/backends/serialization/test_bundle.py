import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}


def test_objective_is_pickled_once_and_its_arrays_are_copy_on_write():
    reduce_calls = []

    class Objective:
        def __init__(self, data):
            self.data = data

        def __reduce__(self):
            reduce_calls.append(True)
            return Objective, (self.data,)

        def __call__(self, params):
            self.data[0] += 1
            return self.data.sum()

    data = np.zeros(1_000_000)
    result = ina.Engine(Objective(data), SPACE, trials=4).run_sync()
    assert [trial.score for trial in result.trials] == [1, 2, 3, 4]
    assert len(reduce_calls) == 1
    assert data[0] == 0


def test_pickling_and_unpickling_errors_report_their_cause():
    class UnloadableObjective:
        def __reduce__(self):
            return int, ("not a number",)

        def __call__(self, params):
            return 0

    lock = threading.Lock()
    with pytest.raises(ina.BackendError, match=r"lock.*backend='thread'"):
        ina.Engine(lambda params: lock.locked(), SPACE).run_sync()
    with pytest.raises(ina.BackendError, match=r"could not load.*not a number"):
        ina.Engine(UnloadableObjective(), SPACE).run_sync()


@pytest.mark.slow
def test_run_succeeds_with_output_file_in_inaccessible_directory(programs):
    script = """
        import os, ina_async as ina
        os.chmod("private", 0)
        try:
            assert not os.path.exists("private/output.log")
            print(ina.Engine(lambda params: 7, {"x": 1}).run_sync().best.score)
        finally:
            os.chmod("private", 0o700)
    """
    command = [sys.executable, programs.write(script)]
    if os.geteuid() == 0:  # Permissions apply to root only without these capabilities.
        if not shutil.which("setpriv"):
            pytest.skip("setpriv is not on PATH")
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]
    os.mkdir("private")
    with open("private/output.log", "w+") as output_file:
        subprocess.run(command, stdout=output_file, check=True, timeout=200)
        output_file.seek(0)
        assert output_file.read() == "7.0\n"
