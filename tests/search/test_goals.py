"""Multiple objectives and outcome constraints, through `Engine` and `Search`."""

import json
import math

import anyio
import numpy as np
import pytest

import ina_async as ina
from ina_async.testing import Recorder

PLANE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
STRATEGIES = ["classic", "adaptive", "guided"]
TWO_OBJECTIVES = {"error": "minimize", "speed": "maximize"}
SIZE_LIMIT = {"size": ina.AtMost(0.5)}


def compute_metrics(params):
    x, y = params["x"], params["y"]
    return {"error": (1 - x) ** 2 + (y - 0.3) ** 2, "speed": 1 - x, "size": x + y / 10}


def compute_score_and_size(params):
    return {"score": compute_metrics(params)["error"], "size": compute_metrics(params)["size"]}


def compute_noisy_score(params):
    noise = np.random.default_rng(ina.current_trial().seed).normal(0, 0.05)
    return {
        "score": compute_metrics(params)["error"] + noise,
        "size": compute_metrics(params)["size"],
    }


def run_engine(objective, trials=30, **options):
    options = {"seed": 0, "backend": "thread"} | options
    return ina.Engine(objective, PLANE, trials=trials, **options).run_sync()


def dominates(trial, other):
    a, b = ([t.scores["error"], -t.scores["speed"]] for t in (trial, other))
    return a[0] <= b[0] and a[1] <= b[1]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_front_is_nondominated_feasible_trials_and_joining_it_emits_improved(strategy):
    recorder = Recorder()
    result = run_engine(
        compute_metrics,
        direction=TWO_OBJECTIVES,
        require=SIZE_LIMIT,
        strategy=strategy,
        observers=[recorder],
    )
    assert [t.feasible for t in result.trials] == [t.metrics["size"] <= 0.5 for t in result.trials]
    feasible = [trial for trial in result.trials if trial.feasible]
    front = [t for t in feasible if not any(dominates(o, t) for o in feasible if o is not t)]
    assert result.front == sorted(front, key=lambda trial: trial.score)
    assert (result.best, result.best.score) == (result.front[0], result.best.scores["error"])
    expected_improvements = [
        t for index, t in enumerate(feasible) if not any(dominates(o, t) for o in feasible[:index])
    ]
    assert [event.trial for event in recorder.of(ina.Improved)] == expected_improvements
    assert {trial.status for trial in result.trials} == {"ok"}
    assert json.dumps([event.to_dict() for event in recorder.events], allow_nan=False)


def test_local_step_is_centered_on_front_member():
    centers = []

    class RecordingStrategy(ina.Adaptive):
        def local_points(self, history, rng):
            centers.append(tuple(history.best_point))
            assert centers[-1] in [tuple(trial.params.values()) for trial in search.front]
            return super().local_points(history, rng)

    search = ina.Search(PLANE, direction=TWO_OBJECTIVES, strategy=RecordingStrategy(), seed=0)
    for _ in range(40):
        search.tell(trial := search.ask(), compute_metrics(trial.params))
    assert len(set(centers)) > 5


def test_single_objective_result_has_no_goal_fields():
    recorder = Recorder()
    result = run_engine(lambda params: params["x"], 2, observers=[recorder])
    assert (result.best.scores, result.front) == ({"score": result.best.score}, [result.best])
    assert (result.estimate, result.direction, result.best.feasible) == (None, "minimize", True)
    fields = "number params horizon status score metrics started_at seconds error reports seed"
    assert list(result.best.to_dict()) == fields.split()
    assert not {"require", "noisy"} & recorder.events[0].to_dict().keys()
    assert list(result.to_dataframe())[-1] == "error"


def test_best_is_none_until_trial_is_feasible():
    result = run_engine(compute_score_and_size, 4, require={"size": ina.AtLeast(7)})
    assert (result.best, result.front, result.top(3), result.reason) == (None, [], [], "trials")
    assert list(result.to_dataframe()["feasible"]) == [False] * 4


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ({"error": 1, "speed": 2}, "no 'size', only ['error', 'speed']"),
        ({"error": 1, "speed": math.nan, "size": 0}, "nan of 'speed'"),
        ({"error": 1, "speed": 2, "size": "big"}, "'big' of 'size'"),
        (0.5, "no 'error'"),
    ],
)
def test_missing_value_fails_trial_and_keeps_other_metrics(returned, cause):
    search = ina.Search(PLANE, direction=TWO_OBJECTIVES, require=SIZE_LIMIT)
    trial = search.tell(search.ask(), returned)[0].trial
    assert (trial.status, trial.score, trial.scores) == ("failed", None, {})
    assert cause in trial.error and trial.metrics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": {"a": "min"}}, "'minimize' or 'maximize'"),
        ({"direction": {}}, "1 to"),
        ({"direction": dict.fromkeys("abcdefghijk", "minimize")}, "1 to"),
        ({"direction": ["minimize", "maximize"]}, "direction="),
        ({"require": {"size": 5}}, "AtMost"),
        ({"noisy": "yes"}, "noisy="),
        ({"direction": TWO_OBJECTIVES, "target": 0}, "target=0"),
        ({"direction": TWO_OBJECTIVES, "prune": True}, "prune=True"),
        ({"direction": TWO_OBJECTIVES, "noisy": True}, "noisy=True"),
        ({"noisy": True, "prune": True}, "prune.*noisy"),
    ],
)
def test_invalid_goal_is_rejected_at_construction(options, message):
    with pytest.raises(ina.ConfigError, match=message):
        ina.Engine(compute_metrics, PLANE, **options)


@pytest.mark.parametrize(
    ("objective", "goal"),
    [
        (compute_metrics, {"direction": TWO_OBJECTIVES, "require": SIZE_LIMIT}),
        (compute_noisy_score, {"noisy": True, "require": SIZE_LIMIT}),
    ],
)
@pytest.mark.parametrize("workers", [1, 3])
def test_resumed_run_matches_uninterrupted_run(objective, goal, workers):
    options = goal | {"workers": workers, "reproducible": True, "seed": 0, "backend": "thread"}

    async def run_until_trial(number):
        async with ina.Engine(
            objective, PLANE, trials=36, store="run.db", **options
        ).start() as active_run:
            async for event in active_run.events():
                if isinstance(event, ina.Proposed) and event.trial.number >= number:
                    break

    for number in (9, 23, 33):
        anyio.run(run_until_trial, number)
    resumed = run_engine(objective, 36, store="run.db", observers=["csv"], **options)
    uninterrupted = run_engine(objective, 36, **options)
    assert [(t.params, t.scores, t.feasible, t.confirmation) for t in resumed.trials] == [
        (t.params, t.scores, t.feasible, t.confirmation) for t in uninterrupted.trials
    ]
    loaded = ina.load("run.db")
    assert (loaded, loaded.front, loaded.estimate) == (resumed, resumed.front, resumed.estimate)


def test_resume_detects_change_in_any_objective_and_accepts_new_constraints():
    shift = {"speed": 0}

    def objective(params):
        return compute_metrics(params) | {
            "speed": compute_metrics(params)["speed"] + shift["speed"]
        }

    run_engine(objective, 9, direction=TWO_OBJECTIVES, store="run.db", backend="process")
    tighter = run_engine(objective, 9, direction=TWO_OBJECTIVES, require=SIZE_LIMIT, store="run.db")
    assert tighter.best.metrics["size"] <= 0.5 and not all(t.feasible for t in tighter.trials)
    with pytest.raises(ina.AnotherRun, match="direction was minimize error, maximize speed"):
        run_engine(objective, direction=dict(reversed(TWO_OBJECTIVES.items())), store="run.db")
    shift["speed"] = 5
    with pytest.raises(ina.AnotherRun, match="in speed, trial"):
        run_engine(objective, direction=TWO_OBJECTIVES, store="run.db")


def test_patience_counts_results_that_do_not_join_front():
    result = run_engine(
        lambda params: {"error": 1, "speed": 1}, None, direction=TWO_OBJECTIVES, patience=5
    )
    assert (result.reason, len(result.trials), len(result.front)) == ("patience", 6, 1)


def test_secondary_objective_named_score_gets_dataframe_column():
    direction = {"size": "minimize", "score": "maximize"}
    result = run_engine(compute_score_and_size, 2, direction=direction)
    assert list(result.to_dataframe()["metric_score"]) == [t.scores["score"] for t in result.trials]
