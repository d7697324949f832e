"""Earlier runs in `start_from`: results, stores and lists of trials."""

import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

import ina_async as ina
from ina_async.storage import run_log

SPACE = {"x": ina.Float(-5, 5), "y": ina.Float(-5, 5)}


def compute_loss(params):
    return (params["x"] - 1.3) ** 2 + (params["y"] + 2.1) ** 2


async def compute_loss_async(params):
    return compute_loss(params)


def run_search(objective=compute_loss, trial_count=20, space=SPACE, seed=0, **options):
    search = ina.Search(space, seed=seed, **options)
    for _ in range(trial_count):
        trial = search.ask()
        search.tell(trial, objective(trial.params))
    return search.result()


def run_engine(trials, **options):
    return ina.Engine(compute_loss_async, SPACE, trials=trials, seed=0, **options).run_sync()


def list_params(result):
    return [trial.params for trial in result.trials]


def create_trials(*all_params):
    return [
        ina.Trial(number, params, "local", ina.Status.OK, score=number)
        for number, params in enumerate(all_params)
    ]


@pytest.mark.parametrize(
    "to_start_from",
    [
        lambda result: [result],
        lambda result: result,
        lambda result: result.trials,
        lambda result: ["old.db"],
        lambda result: Path("old.db"),
    ],
)
def test_winner_is_tried_first_and_source_scores_never_compete(to_start_from):
    source = run_search(store="old.db")
    result = run_search(lambda p: compute_loss(p) + 100, 2, start_from=to_start_from(source))
    assert result.trials[0].params == source.best.params
    assert len(result.trials) == 2
    assert result.best.score >= 100


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_source_is_read_in_its_own_direction_and_scale(scale):
    source = run_search(lambda p: -scale * compute_loss(p), direction="maximize")
    result = run_search(lambda p: compute_loss(p | {"x": p["x"] - 0.5}), 10, start_from=[source])
    assert result.trials[0].params == source.best.params
    assert result.best.score < 0.05


def test_trials_are_grouped_by_run_id():
    near_origin = run_search(lambda p: 1e6 + p["x"] ** 2 + p["y"] ** 2)
    near_optimum = run_search()
    assert {trial.run_id for trial in near_origin.trials} == {near_origin.run_id}
    result = run_search(trial_count=3, start_from=near_origin.trials + near_optimum.trials)
    assert result.best.score < 0.5
    assert min(abs(params["x"]) + abs(params["y"]) for params in list_params(result)) < 1


def test_run_id_is_on_events_results_and_loaded_trials():
    events = []
    result = run_engine(3, store="run.db", observers=[events.append])
    event_trials = [event.trial for event in events if hasattr(event, "trial")]
    all_trials = event_trials + result.trials + ina.load("run.db").trials
    assert {trial.run_id for trial in all_trials} == {result.run_id}


def test_results_select_the_source_that_agrees_with_them():
    def create_objective(center):
        return lambda params: sum(
            (x - c) ** 2 for x, c in zip(params.values(), center, strict=True)
        )

    space = {f"x{index}": ina.Float(0, 1) for index in range(10)}
    centers = np.random.default_rng(0).random((6, 10))
    sources = [run_search(create_objective(center), 30, space) for center in centers]
    for objective in map(create_objective, centers):
        cold_score = run_search(objective, 12, space).best.score
        assert run_search(objective, 12, space, start_from=sources).best.score < cold_score / 4


@pytest.mark.parametrize("seed", range(3))
def test_first_trial_is_nearest_point_to_winner(seed):
    source = run_search(trial_count=30, seed=seed)
    for start_from in ([source], source.top(3), source.top(10)):
        assert ina.Search(SPACE, start_from=start_from).ask().params == source.best.params
    shifted_search = ina.Search(SPACE | {"x": ina.Float(3, 20)}, start_from=[source])
    assert shifted_search.ask().params == source.best.params | {"x": 3}


def test_inverted_source_does_not_prevent_convergence():
    source = run_search(lambda params: -compute_loss(params))
    assert run_search(trial_count=35, start_from=[source]).best.score < 0.01


def test_source_may_have_other_ranges_and_other_parameters():
    source_space = {"x": ina.Float(0.1, 9, log=True), "y": ina.Int(-9, 0), "old": ina.Int(0, 3)}
    source = run_search(trial_count=30, space=source_space | {"verbose": 0})
    space = {"x": ina.Float(2, 4), "y": ina.Choice([-4, -2, 0]), "new": ina.Float(0, 1, default=1)}
    with pytest.warns(ina.SearchWarning, match=r"has \['old'\].*no \['new'\]"):
        result = run_search(trial_count=2, space=space | {"verbose": 1}, start_from=[source])
    assert result.trials[0].params == {"x": 2, "y": -2, "new": 1, "verbose": 1}


def test_winner_of_nested_space_is_reproduced():
    space = {"model": ina.Choice({"a": {"x": ina.Float(0, 1)}, "b": {"n": ina.Int(1, 9)}})}

    def objective(params):
        return params["model"].get("x", 0.5) + params["model"].get("n", 5)

    source = run_search(objective, space=space)
    result = run_search(objective, 8, space, start_from=[source])
    assert result.trials[0].params == source.best.params


def test_opening_respects_constraint_and_requirement():
    def objective(params):
        return {"score": compute_loss(params), "size": params["y"]}

    source = run_search(objective, 30, strategy="random")
    options = {"constraint": lambda p: p["x"] < 0, "require": {"size": ina.AtLeast(0)}}
    result = run_search(objective, 6, start_from=[source], **options)
    assert all(params["x"] < 0 for params in list_params(result))
    assert result.trials[0].feasible


def test_objectives_are_matched_by_name():
    def objective(params):
        return {"low": params["x"] + abs(params["y"]), "high": params["x"] - abs(params["y"])}

    source = run_search(objective, direction={"low": "minimize", "high": "maximize"})
    result = run_search(objective, 1, direction={"high": "maximize"}, start_from=[source])
    assert result.trials[0].scores["high"] == max(t.scores["high"] for t in source.trials)


def test_finite_space_is_exhausted_from_the_winner_on():
    source = run_search(lambda params: params["x"], 6, {"x": ina.Int(0, 5)})
    result = run_search(lambda params: params["x"], 8, {"x": ina.Int(0, 7)}, start_from=[source])
    assert result.trials[0].score == 0
    assert sorted(trial.score for trial in result.trials) == list(range(8))


def test_lists_in_trials_match_tuple_choices():
    space = {"shape": ina.Choice([(1, 2), (3, (4,)), (5,)])}
    trials = create_trials({"shape": [5]}, {"shape": [3, [4]]})
    assert ina.Search(space, start_from=trials).ask().params == {"shape": (5,)}


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        (create_trials({"X": 0.5}), r"shares no parameter.*\['X'\].*\['x', 'y'\]"),
        (create_trials({"x": "0.5"}), "no value that is comparable.*'x' is '0.5'"),
        ([ina.Trial(0, {"x": 1}, "local", ina.Status.FAILED)], "no trial with a score"),
    ],
)
def test_unusable_source_is_rejected(trials, message):
    with pytest.raises(ina.SpaceError, match=message):
        ina.Engine(len, SPACE, start_from=trials)


def test_unusable_store_is_rejected_by_name():
    run_search(lambda params: 1, 2, {"other": ina.Float(0, 1)}, store="other.db")
    with pytest.raises(ina.SpaceError, match=r"store 'other\.db' in start_from shares no param"):
        run_engine(3, start_from=["other.db"])
    with pytest.raises(ina.StoreError, match=r"typo\.db"):
        run_engine(3, start_from=["typo.db"])
    assert not Path("typo.db").exists()


@pytest.mark.anyio
async def test_store_is_loaded_off_the_event_loop(monkeypatch):
    run_search(store="old.db")
    read_log, threads = run_log.read_log, []

    def record_thread(*arguments):
        threads.append(threading.current_thread())
        return read_log(*arguments)

    monkeypatch.setattr(run_log, "read_log", record_thread)
    await ina.Engine(compute_loss_async, SPACE, trials=1, start_from=["old.db"]).run()
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("later_start_from", [["old.db"], [], ["new.db"]])
def test_resume_does_not_need_source(later_start_from):
    run_search(lambda params: compute_loss(params | {"x": params["x"] - 1}), store="old.db")
    expected = run_engine(9, start_from=["old.db"])
    run_engine(2, start_from=["old.db"], store="new.db")
    Path("old.db").unlink()
    run_engine(5, start_from=later_start_from, store="new.db")
    assert ina.Search.open("new.db").ask().params == expected.trials[5].params
    resumed = run_engine(9, start_from=later_start_from, store="new.db")
    assert list_params(resumed) == list_params(expected)


def test_resume_learns_from_added_source_after_another_was_deleted():
    run_search(lambda params: params["x"], store="first.db")
    run_search(trial_count=1, start_from=["first.db"], store="new.db")
    Path("first.db").unlink()
    second = run_search(store="second.db")
    result = run_search(trial_count=1, start_from=["first.db", "second.db"], store="new.db")
    assert result.trials[1].params == second.best.params


def test_pickled_search_keeps_prior():
    search = ina.Search(SPACE, seed=0, start_from=[run_search()])
    for _ in range(4):
        search.tell(trial := search.ask(), compute_loss(trial.params))
    assert pickle.loads(pickle.dumps(search)).ask().params == search.ask().params


def test_missing_source_leaves_no_store():
    with pytest.raises(ina.StoreError, match="missing"):
        run_engine(1, store="new.db", start_from=["missing.db"])
    with pytest.raises(ina.StoreError, match="missing"):
        ina.Search(SPACE, store="new.db", start_from=["missing.db"])
    assert list(Path().iterdir()) == []
