import pytest


@pytest.mark.parametrize(
    "flags",
    [
        "-s -b -X utf8 -X int_max_str_digits=999",
        pytest.param("-O -I -u -X dev -W error", marks=pytest.mark.slow),
    ],
)
def test_workers_have_the_interpreter_flags_of_the_parent(programs, flags):
    script = """
        import os, sys, ina_async as ina

        def get_flags():
            return f"{sys.flags} {sorted(sys._xoptions.items())} {sys.stdout.write_through}"

        def objective(params):
            return {"score": 0, "flags": get_flags()} if ina.current_trial().number else os._exit(7)

        first, second = ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync().trials
        print(first.error, second.metrics["flags"], get_flags(), sep="\\n")
    """
    result = programs.run(*flags.split(), programs.write(script))
    error, worker_flags, parent_flags = result.stdout.splitlines()
    assert (error, result.stderr) == ("the worker process exited with code 7", "")
    assert worker_flags == parent_flags


@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_run_works_in_daemonic_process(programs, start_method):
    script = """
        import multiprocessing, sys, ina_async as ina

        def objective(params):
            (child := multiprocessing.get_context("fork").Process(target=int)).start()
            child.join()
            return child.exitcode

        def run_search():
            score = ina.Engine(objective, {"x": 1}).run_sync().best.score
            return score, multiprocessing.current_process().daemon

        if __name__ == "__main__":
            multiprocessing.set_start_method(sys.argv[1])
            with multiprocessing.Pool(1) as pool:
                print(pool.apply(run_search))
    """
    assert programs.run(programs.write(script), start_method).stdout == "(0.0, True)\n"
