import io

import pytest

import ina_async as ina


@pytest.mark.anyio
async def test_file_gets_lines_without_escape_sequences():
    async def objective(params):
        return params["x"]

    file = io.StringIO()
    engine = ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=5, observers=[ina.Progress(file)])
    result = await engine.run()
    output = file.getvalue()
    assert output.endswith(f"finished (trials): 5/5 trials, best {result.best.score:.6g}\n")
    assert "\x1b" not in output


@pytest.mark.parametrize(("terminal", "has_bar"), [("xterm", True), ("dumb", False)])
def test_progress_is_visible_on_any_terminal(terminal, has_bar, programs, monkeypatch):
    monkeypatch.setenv("TERM", terminal)
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    source = """
        import time, ina_async as ina
        space = {"x": ina.Float(0, 1)}
        objective = lambda params: time.sleep(0.1) or 7
        ina.Engine(objective, space, trials=5, observers=["progress"]).run_sync()
    """
    pty_launcher = f"import pty, sys; pty.spawn([sys.executable, {programs.write(source)!r}])"
    output = programs.run("-c", pty_launcher).stdout
    assert ("━" in output, "\x1b" in output) == (has_bar, has_bar)
    assert "/5 trials, best 7" in output.partition("finished")[0]


@pytest.mark.filterwarnings("error::ina_async.ObserverWarning")
def test_control_and_unencodable_characters_are_escaped():
    async def objective(params):
        if ina.current_trial().number == 0:
            raise ValueError("\x1b[2J\r\x9b→")
        return {"a\x07": 0, "b": 0}

    file = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    options = {
        "direction": {"a\x07": "minimize", "b": "minimize"},
        "observers": [ina.Progress(file)],
    }
    ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=2, **options).run_sync()
    output = file.buffer.getvalue().decode()
    assert r"ValueError: \x1b[2J\r\x9b\u2192" in output
    assert r"best a\x07" in output


@pytest.mark.parametrize("is_terminal", [False, True])
def test_curve_of_a_running_trial_is_displayed(is_terminal, monkeypatch, wait_until):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.setenv("COLUMNS", "200")
    file = type("File", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    trial = ina.Trial(3, {}, ina.Horizon.LOCAL, reports={0: 9, 1: 4, 5: 0.5}, metrics={"cost": 2})
    with ina.Progress(file) as progress:
        progress(ina.Started("run", ina.Space({"x": 1}), ina.Direction.MINIMIZE))
        progress(ina.Reported(trial))
        wait_until(lambda: "0.5 at step 5 (from 9 at step 0), cost 2" in file.getvalue())
        progress(ina.Evaluated(trial.apply_outcome(ina.Outcome.of(0.25))))
        wait_until(lambda: "1 trials, best 0.25" in file.getvalue())
    assert ("trial 3: █▅▁" in file.getvalue()) == is_terminal
