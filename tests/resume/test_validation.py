"""Which trials a resume re-evaluates, and how it handles their failures and their cost."""

import random
from dataclasses import make_dataclass
from pathlib import Path

import anyio
import pytest

import ina_async as ina
from ina_async.cli import main
from ina_async.resume import validation
from ina_async.storage.run_log import read_log

MODELS = {"x": ina.Float(0, 1), "model": ina.Choice(["a", "b", "c"])}


def create_objective(offsets, calls=None):
    def objective(params):
        (calls if calls is not None else []).append(params["model"])
        return params["x"] + offsets[params["model"]]

    return objective


@pytest.mark.parametrize("changed_model", ["a", "b", "c"])
def test_change_in_any_value_of_a_choice_is_detected(run_engine, changed_model):
    offsets, calls = {"a": 0, "b": 2, "c": 4}, []
    objective, start_from = create_objective(offsets, calls), [{"model": m} for m in offsets]
    run_engine(objective, space=MODELS, start_from=start_from)
    calls.clear()
    run_engine(objective, space=MODELS)
    assert calls == ["a", "b", "c"]
    offsets[changed_model] -= 5
    with pytest.raises(ina.AnotherRun, match="now scores"):
        run_engine(objective, space=MODELS)


def test_further_trials_are_reevaluated_only_within_the_time_limit(run_engine, monkeypatch):
    calls = []
    objective = create_objective({"a": 0, "b": 2, "c": 4}, calls)
    run_engine(objective, space=MODELS)
    monkeypatch.setattr(validation, "MAX_VALIDATION_SECONDS", 0)
    run_engine(objective, space=MODELS)
    assert calls[8:] == ["a"]


def test_change_is_detected_before_any_trial_is_feasible(run_engine):
    data = {"offset": 0}

    def objective(params):
        return {"score": params["x"] + data["offset"], "memory": 900}

    run_engine(objective, require={"memory": ina.AtMost(512)})
    data["offset"] = 5
    with pytest.raises(ina.AnotherRun, match="now scores"):
        run_engine(objective, require={"memory": ina.AtMost(512)})


@pytest.mark.parametrize("new_value", [{"width": 100}, {"width": 512, "prompt": "new"}])
def test_changed_labelled_value_is_rejected(run_engine, new_value):
    def create_space(big_value, label="big"):
        return {"size": ina.Choice({"small": {"width": 64}, label: big_value})}

    run_engine(len, space=create_space({"width": 512}))
    for open_store in (
        lambda space: run_engine(len, space=space),
        lambda space: ina.Search(space, store="run.db"),
    ):
        with pytest.raises(ina.AnotherRun, match="size='big' has changed"):
            open_store(create_space(new_value))
    assert len(run_engine(len, space=create_space(new_value, "bigger")).trials) == 3


def test_reevaluation_is_retried_through_an_outage(run_engine, monkeypatch):
    monkeypatch.setattr("ina_async.scheduling.retries.INITIAL_BACKOFF_SECONDS", 0.05)
    outage_end = [0]

    async def objective(params):
        if anyio.current_time() < outage_end[0]:
            raise ConnectionError
        return params["x"]

    async def resume_during_outage():
        outage_end[0] = anyio.current_time() + 0.5
        return await ina.Engine(objective, {"x": ina.Float(0, 1)}, **options, trials=9).run()

    options = {"store": "run.db", "retries": 7, "backend": "async"}
    run_engine(objective, **options)
    assert len(anyio.run(resume_during_outage).trials) == 9


def test_rare_best_score_is_not_mistaken_for_a_change(run_engine):
    rng = random.Random(0)

    async def objective(params):
        return float(rng.random() < 0.03)

    options = {"backend": "async", "strategy": "classic", "direction": "maximize"}
    assert run_engine(objective, 60, **options).best.score == 1
    for _ in range(15):
        assert len(run_engine(objective, 60, **options).trials) == 60


def test_reevaluations_count_against_the_budget(run_engine):
    calls = []

    def objective(params):
        calls.append(params)
        ina.log(cost=1)
        return len(calls) % 2 + len(calls) / 100

    run_engine(objective, 4, budget={"cost": 5})
    for _ in range(3):
        assert run_engine(objective, None, budget={"cost": 5}).reason == "budget"
    assert len(calls) == 4 + 2  # It takes two values to measure the noise.


@pytest.mark.parametrize("remaining_budget", [1, 2, 3])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_change_is_detected_although_the_budget_ends_the_validation(
    run_engine, remaining_budget, noise
):
    data, calls = {"offset": 0}, []

    def objective(params):
        calls.append(params)
        return {"score": params["x"] + data["offset"] + noise * (len(calls) % 2), "cost": 1}

    run_engine(objective, None, budget={"cost": 4})
    data["offset"] = 5
    with pytest.raises(ina.AnotherRun, match="now scores"):
        run_engine(objective, None, budget={"cost": 4 + remaining_budget})
    assert len(calls) <= 4 + remaining_budget + 1


def test_show_sums_what_the_budget_counts(run_engine, capsys):
    for trials in (3, 4):
        run_engine(lambda params: {"score": 0, "cost": 1}, trials)
    assert main(["show", "run.db", "--sum", "cost"]) == 0
    assert "sum of cost: 5" in capsys.readouterr().out


def test_changed_dataclass_value_is_rejected():
    config = make_dataclass("Config", ["width"])
    search = ina.Search({"size": ina.Choice({"big": config(512)})}, store="run.db")
    search.tell(search.ask(), 0)
    with pytest.raises(ina.AnotherRun, match="size='big' has changed"):
        ina.Search({"size": ina.Choice({"big": config(100)})}, store="run.db")


def test_tell_keeps_what_an_interrupted_attempt_has_logged():
    search = ina.Search({"x": ina.Float(0, 1)}, store="run.db")
    number = search.ask().number
    log_path = Path(read_log("run.db").get_metric_log_path(number))
    log_path.write_text('{"cost": 1}\n')
    assert search.tell(number, RuntimeError())[0].trial.total("cost") == 1
    assert not log_path.exists()


def test_run_with_checkpoints_continues_although_its_only_result_is_a_failure():
    async def objective(params):
        trial = ina.current_trial()
        assert trial.number
        if not (checkpoint := trial.folder / "checkpoint").exists():
            checkpoint.touch()
            await anyio.sleep(600)
        return 0

    options = {"trials": 3, "workers": 3, "store": "run.db", "strategy": "classic"}
    with pytest.warns(ina.SearchWarning, match="no trial has a score yet"):
        ina.Engine(objective, {"x": ina.Float(0, 1)}, seconds=1, **options).run_sync()
    result = ina.Engine(objective, {"x": ina.Float(0, 1)}, seconds=30, **options).run_sync()
    assert [trial.status for trial in result.trials] == ["failed", "ok", "ok"]


def test_cost_of_a_replaced_trial_still_counts():
    async def objective(params):
        ina.log(cost=1)
        await anyio.sleep(600 * (params["x"] > 0.5))
        return 0

    options = {"store": Path("run.db"), "trials": 1}
    ina.Engine(objective, {"x": ina.Float(0.6, 1)}, seconds=0.5, **options).run_sync()
    result = ina.Engine(objective, {"x": ina.Float(0, 0.4)}, **options).run_sync()
    assert result.best.total("cost") == 2


def test_checkpoint_is_not_continued_with_a_changed_labelled_value(run_engine):
    def objective(params):
        checkpoint = ina.current_trial().folder / "checkpoint"
        if not checkpoint.exists():
            checkpoint.write_text(str(params["size"]))
        return int(checkpoint.read_text())

    search = ina.Search({"size": ina.Choice({"big": 512})}, store="run.db")
    (search.ask().folder / "checkpoint").write_text("512")
    with pytest.raises(ina.AnotherRun, match="size='big' has changed"):
        run_engine(objective, 1, {"size": ina.Choice({"big": 100})})
    assert run_engine(objective, 1, {"size": ina.Choice({"big": 512})}).best.score == 512
