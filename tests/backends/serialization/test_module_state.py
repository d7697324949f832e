from pathlib import Path

import pytest

CONFIG_MODULE = """
    import sqlite3, threading
    TARGET, OPTIONS, MISSING, CLIENT, DATABASE = 0.1, {"deep": {"rate": 1}}, object(), None, None
    SMALL, LARGE = {"size": 1}, {"size": 2}
    ACTIVE = SMALL
    LOCK, CONNECTION = threading.Lock(), sqlite3.connect(":memory:")

    class Defaults:
        width = 1
        def __init__(self):
            self.lock, self.depth = threading.Lock(), 1

    settings = Defaults()

    def get_rate(options=OPTIONS, sentinel=MISSING):
        assert sentinel is MISSING
        return options["deep"]["rate"]

    def compute_loss():
        return 1

    def query_client():
        global CLIENT
        if CLIENT is None:
            CLIENT = sqlite3.connect(":memory:")
        return CLIENT.execute("SELECT 7").fetchone()[0]
"""


def test_user_modules_have_parent_source_and_state(programs):
    programs.write(CONFIG_MODULE, "config.py")
    programs.write("VALUE = 1", "lazy.py")
    script = """
        import functools, importlib, os, pathlib
        import config, lazy, ina_async as ina

        def collect_values():
            with config.LOCK:
                return [
                    config.TARGET, config.get_rate(), config.ACTIVE["size"], config.SMALL["size"],
                    config.Defaults.width, config.settings.depth, config.compute_loss(),
                    config.query_client(), config.ADDED, importlib.import_module("lazy").VALUE,
                    globals()["get_constant"](),
                ]

        def get_constant():
            return 8

        def objective(params):
            if ina.current_trial().number == 0:  # The restarted worker must not see this edit.
                pathlib.Path("config.py").write_text("raise SystemExit")
                os._exit(1)
            return {"score": 0, "values": collect_values()}

        config.TARGET, config.ACTIVE, config.ADDED, lazy.VALUE = 0.9, config.LARGE, 6, 9
        config.OPTIONS["deep"]["rate"], config.Defaults.width, config.settings.depth = 2, 3, 4
        config.compute_loss = functools.wraps(config.compute_loss)(lambda: 5)
        print(collect_values())
        print(ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync().best.metrics["values"])
    """
    expected_line = "[0.9, 2, 2, 1, 3, 4, 5, 7, 6, 9, 8]\n"
    assert programs.run(programs.write(script)).stdout == expected_line * 2


def test_objects_shared_in_parent_are_shared_in_worker(programs):
    model_module = """
        import random, types
        from dataclasses import dataclass, field
        import config
        weights = [random.random()]
        optimizer = types.SimpleNamespace(weights=weights)
        settings = types.SimpleNamespace(rate=0, server=None)
        results = open("results.txt", "w")

        @dataclass
        class Run:
            target: float = config.TARGET
            tags: list = field(default_factory=list)

        def train_model():
            optimizer.weights[0] = settings.rate
            return [weights[0], Run().target, Run().tags]
    """
    programs.write(CONFIG_MODULE, "config.py")
    programs.write(model_module, "model.py")
    script = """
        import threading, types, config, model, ina_async as ina
        from config import SMALL
        config.TARGET, model.settings.server = 0.9, threading.Thread()
        scheduler = types.SimpleNamespace(optimizer=model.optimizer)
        print("parent", file=model.results, flush=True)

        def objective(params):
            model.settings.rate, SMALL["size"] = 5, 6
            values = [*model.train_model(), scheduler.optimizer.weights[0], config.ACTIVE["size"]]
            return {"score": 0, "values": values}

        print(ina.Engine(objective, {"x": 1}).run_sync().best.metrics["values"])
    """
    assert programs.run(programs.write(script)).stdout == "[5, 0.1, [], 5, 6]\n"
    assert Path("results.txt").read_text() == "parent\n"


@pytest.mark.parametrize("variable", ["config.DATABASE", "config.CONNECTION", "connection"])
def test_unpicklable_variable_is_rejected_by_name(programs, variable):
    programs.write(CONFIG_MODULE, "config.py")
    script = f"""
        import sqlite3, config, ina_async as ina
        config.UNUSED = {variable} = sqlite3.connect(":memory:")
        ina.Engine(lambda params: {variable} is None, {{"x": 1}}).run_sync()
    """
    error_lines = programs.run(programs.write(script), code=1).stderr.splitlines()
    assert any("BackendError" in line and variable in line for line in error_lines)


@pytest.mark.slow
def test_worker_has_the_implementations_that_the_script_registers(programs):
    module = """
        import functools

        @functools.singledispatch
        def get_cost(value):
            return 1

        @get_cost.register
        def _(value: str):
            return 2
    """
    programs.write(module, "costs.py")
    script = """
        import ina_async as ina
        from costs import get_cost

        class Model:
            pass

        get_cost.register(int, lambda value: 3)
        get_cost.register(Model, lambda value: 4)

        def objective(params):
            return {"score": 0, "costs": [get_cost(value) for value in (None, "", 0, Model())]}

        print(ina.Engine(objective, {"x": 1}).run_sync().best.metrics["costs"])
    """
    assert programs.run(programs.write(script)).stdout == "[1, 2, 3, 4]\n"
