import io
from types import SimpleNamespace

import pytest
import structlog

import ina_async as ina


@pytest.mark.anyio
async def test_default_logger_uses_application_configuration():
    async def objective(params):
        return params["x"]

    engine = ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=2, observers=[ina.StructLog()])
    with structlog.testing.capture_logs() as entries:
        result = await engine.run()
    trial_entries = [entry for entry in entries if entry["event"] == "evaluate"]
    assert [(entry["score"], entry["params"], entry["run_id"]) for entry in trial_entries] == [
        (trial.score, trial.params, result.run_id) for trial in result.trials
    ]
    assert (entries[0]["event"], entries[-1]["reason"]) == ("start", "trials")


def test_output_has_no_control_characters_or_choice_objects():
    async def objective(params):
        return {"score": 0, "note": "\x1b[2J"} if ina.current_trial().number else "\x1b[2J"

    file, renderer = io.StringIO(), structlog.dev.ConsoleRenderer(colors=False)
    observer = ina.StructLog(structlog.wrap_logger(structlog.PrintLogger(file), [renderer]))
    space = {
        "x": ina.Float(0, 1),
        "provider": ina.Choice({"first": SimpleNamespace(key="hunter2")}),
    }
    ina.Engine(objective, space, trials=2, observers=[observer]).run_sync()
    observer(ina.Started("run\x1b[2J", ina.Space(space), ina.Direction.MINIMIZE))
    output = file.getvalue()
    assert [text in output for text in ("first", "hunter2", "\x1b")] == [True, False, False]


def test_report_has_its_step_and_score_and_a_retry_is_a_warning():
    trial = ina.Trial(3, {}, ina.Horizon.LOCAL, reports={0: 9.0, 5: 0.5})
    with structlog.testing.capture_logs() as entries:
        for event_class in (ina.Reported, ina.Retried):
            ina.StructLog()(event_class(trial, id="first", run_id="run"))
    expected_fields = {"number": 3, "step": 5, "score": 0.5, "event_id": "first", "run_id": "run"}
    assert entries[0].items() >= expected_fields.items()
    assert [entry["log_level"] for entry in entries] == ["debug", "warning"]
