import pytest


@pytest.mark.parametrize("start_method", [None, "spawn", "forkserver"])
def test_child_processes_find_script_classes_and_functions(programs, start_method):
    script = f"""
        import multiprocessing, os, pickle
        from dataclasses import dataclass
        import ina_async as ina

        @dataclass
        class Row:
            value: int

        class Saved:
            bonus = 100

        def scale_row(row):
            return Row(2 * row.value)

        def put_row(queue):
            queue.put(Row(1))

        def objective(params):
            queue = multiprocessing.Queue()
            (child := multiprocessing.Process(target=put_row, args=[queue])).start()
            rows = [queue.get(), Row(2)]
            child.join()
            with multiprocessing.Pool(1) as pool, open("saved", "rb") as file:
                total = sum(row.value for row in pool.map(scale_row, rows))
                score = total + pickle.load(file).bonus
            return {{"score": score, "method": multiprocessing.get_start_method()}}

        if __name__ == "__main__":
            os.environ.pop("TMPDIR")  # The test's TMPDIR is too long for a Unix socket path.
            multiprocessing.set_start_method({start_method!r}, force=True)
            with open("saved", "wb") as file:
                pickle.dump(Saved(), file)
            best = ina.Engine(objective, {{"x": 1}}).run_sync().best
            assert best.metrics["method"] == multiprocessing.get_start_method()
            print(best.score)
    """
    assert programs.run(programs.write(script)).stdout == "106.0\n"


def test_cached_function_keeps_its_cache_between_trials(programs):
    script = """
        import functools, ina_async as ina

        @functools.cache
        def compute_fibonacci(n):
            return n if n < 2 else compute_fibonacci(n - 1) + compute_fibonacci(n - 2)

        class Data:
            @functools.cached_property
            def size(self):
                return 10

            @functools.lru_cache(maxsize=1)
            def get_half_size(self):
                return self.size // 2

        def compute_score():
            return compute_fibonacci(2 * Data().get_half_size())

        def objective(params):
            return {"score": params["scorer"](), "misses": compute_fibonacci.cache_info().misses}

        space = {"x": ina.Int(0, 2), "scorer": ina.Choice({"only": compute_score})}
        for trial in ina.Engine(objective, space).run_sync().trials:
            print(trial.score, trial.metrics["misses"])
    """
    assert programs.run(programs.write(script)).stdout == "55.0 11\n" * 3
