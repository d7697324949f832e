"""Parameter constraints (`constraint=`), and the validation of a strategy's candidates."""

import pytest

import ina_async as ina

SPACE = {"x": ina.Float(-5, 5), "y": ina.Float(-5, 5)}


@pytest.mark.parametrize("strategy", ["classic", "adaptive", "guided"])
def test_every_allowed_point_of_finite_space_is_proposed_once(run_trials, strategy):
    space = {"a": ina.Int(0, 30), "b": ina.Int(0, 30)}
    search = ina.Search(
        space, strategy=strategy, seed=0, constraint=lambda params: params["a"] == params["b"]
    )
    trials = run_trials(search, lambda params: params["a"], 99)
    assert sorted(trial.params["a"] for trial in trials) == list(range(31))


def test_tiny_allowed_region_is_searched_from_start_point(run_trials):
    def is_near_start_point(params):
        return (params["x"] - 1.3) ** 2 + (params["y"] + 2.1) ** 2 < 1e-4

    search = ina.Search(
        SPACE, seed=0, constraint=is_near_start_point, start_from=[{"x": 1.3, "y": -2.1}]
    )
    assert len(run_trials(search, lambda params: params["x"], 20)) == 20


@pytest.mark.parametrize(("dimensions", "max_score"), [(8, 0.03), (30, 0.3)])
def test_constraint_on_sum_is_searched_in_high_dimensions(run_trials, dimensions, max_score):
    space = {f"w{axis}": ina.Float(0, 1) for axis in range(dimensions)}
    search = ina.Search(space, seed=0, constraint=lambda params: sum(params.values()) <= 1)
    assert len(run_trials(search, lambda params: abs(params["w0"] - 0.4), 40)) == 40
    assert search.best.score < max_score


def test_unsatisfiable_constraint_raises():
    with pytest.raises(ina.SpaceError, match="constraint"):
        ina.Search({"x": ina.Float(0, 1)}, constraint=lambda params: params["x"] > 2).ask()


def test_async_constraint_is_rejected():
    async def is_allowed(params):
        return True

    with pytest.raises(ina.ConfigError, match="constraint is async"):
        ina.Search(SPACE, constraint=is_allowed).ask()


def test_exception_from_constraint_names_its_origin():
    with pytest.raises(KeyError, match="raised by the constraint"):
        ina.Search(SPACE, constraint=lambda params: params["z"]).ask()


def test_strategy_that_returns_single_point_is_rejected():
    class SinglePointStrategy(ina.Adaptive):
        def global_points(self, history, rng):
            return rng.random(2)

    with pytest.raises(ina.ConfigError, match=r"strategy yielded.*2 coordinates"):
        ina.Search(SPACE, strategy=SinglePointStrategy()).ask()


@pytest.mark.parametrize("start_from", [[], [{"a": 0.9, "b": 0.9, "c": 0.0}]])
def test_constraint_that_allows_only_faces_is_searched(start_from):
    space = {name: ina.Float(0, 1) for name in "abc"}

    def is_sparse(params):
        return sum(value > 0 for value in params.values()) <= 2

    search = ina.Search(space, seed=0, constraint=is_sparse, start_from=start_from)
    for _ in range(40):
        trial = search.ask()
        assert is_sparse(trial.params)
        a, b, c = trial.params.values()
        search.tell(trial, (a - 0.3) ** 2 + b + (c - 0.6) ** 2)
    assert search.best.score < 0.01


def test_reopened_search_enumerates_every_point_that_a_tight_constraint_allows():
    def open_search():
        space, allowed_values = {"n": ina.Int(0, 4999)}, (7, 2500, 4321)
        return ina.Search(space, store="run.db", constraint=lambda p: p["n"] in allowed_values)

    first_trial, search = open_search().ask(), open_search()
    trials = [first_trial, *iter(search.ask, None)]
    assert sorted(trial.params["n"] for trial in trials) == [7, 2500, 4321]
