import os

from ina_async.backends.serialization.environment import EnvironmentRestorer


def test_trial_sees_the_environment_that_the_script_has_set(programs):
    module = """
        import os
        os.environ.update(MODEL="small", REMOVED="1", OMP_NUM_THREADS="9")
        os.environ["FLAGS"] = os.environ.get("FLAGS", "") + "a"

        def objective(params):
            names = ["MODEL", "REMOVED", "OMP_NUM_THREADS", "FLAGS"]
            return {"score": 0, "values": list(map(os.getenv, names))}
    """
    programs.write(module, "settings.py")
    script = """
        import os, settings, ina_async as ina
        os.environ["MODEL"] = "large"
        del os.environ["REMOVED"]
        engine = ina.Engine(settings.objective, {"x": 1}, backend=ina.ProcessBackend(threads=2))
        print(engine.run_sync().best.metrics["values"])
    """
    assert programs.run(programs.write(script)).stdout == "['large', None, '2', 'a']\n"


def test_worker_that_has_not_inherited_a_variable_keeps_the_value_of_the_import(monkeypatch):
    monkeypatch.setenv("MODEL", "small")
    restorer = EnvironmentRestorer()
    monkeypatch.delenv("MODEL")
    restorer.compare_with_parent(assigned_variables={}, sources=())
    with restorer.restore_on_exit():
        os.environ["MODEL"] = "small"
    assert os.environ["MODEL"] == "small"
