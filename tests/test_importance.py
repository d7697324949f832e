from dataclasses import replace

import numpy as np
import pytest

import ina_async as ina

UNIT_CUBE = {name: ina.Float(0, 1) for name in "abcde"}


def run_search(compute_score, space=UNIT_CUBE, trials=60, **options):
    async def objective(params):
        return compute_score(params)

    return ina.Engine(objective, space, trials=trials, seed=0, **options).run_sync()


def compute_quadratic(params):
    return sum(3**power * (params[name] - 0.3) ** 2 for power, name in enumerate("abcd"))


@pytest.fixture(scope="module")
def converged_result():
    return run_search(compute_quadratic, trials=100)


def test_ranking_is_correct_after_search_converges(converged_result):
    importances = converged_result.importances()
    assert list(importances)[:3] == ["d", "c", "b"] and importances["e"] < 0.01
    assert sum(importances.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "get_overrides",
    [
        lambda trial: {"score": 1e300 if trial.number in (20, 70) else trial.score},
        lambda trial: {"score": 1.234567 + 1e-8 * trial.score},
        lambda trial: {"params": trial.params | {"a": 7}} if trial.number % 9 == 0 else {},
    ],
    ids=["diverged", "tiny score range", "outside the space"],
)
def test_ranking_is_robust_to_degenerate_trials(converged_result, get_overrides):
    trials = [replace(trial, **get_overrides(trial)) for trial in converged_result.trials]
    assert list(replace(converged_result, trials=trials).importances())[:2] == ["d", "c"]


@pytest.mark.parametrize("distribution", ["normal", "standard_cauchy"])
def test_pure_noise_has_no_importances(distribution):
    sample = getattr(np.random.default_rng(0), distribution)
    assert run_search(lambda params: sample()).importances() == {}


def test_sparse_noise_with_many_parameters_has_no_importances():
    rng, space = np.random.default_rng(0), {f"x{n}": ina.Float(0, 1) for n in range(20)}
    for _ in range(5):
        result = run_search(
            lambda params: float(rng.random() < 0.1), space, 45, strategy="adaptive"
        )
        assert result.importances() == {}


def test_two_outliers_in_a_short_run_do_not_distort_importances():
    def compute_score(params):
        has_diverged = ina.current_trial().number in (8, 20)
        return 0.01 if has_diverged else 0.95 + 0.02 * params["a"] + 0.005 * params["b"]

    importances = run_search(
        compute_score, trials=40, direction="maximize", strategy="adaptive"
    ).importances()
    assert (importances["a"], importances["b"]) == pytest.approx((0.94, 0.06), abs=0.02)


def test_interaction_without_main_effects_is_detected():
    importances = run_search(lambda p: (p["a"] - 0.5) * (p["b"] - 0.5)).importances()
    assert min(importances["a"], importances["b"]) > 0.3


def test_few_trials_or_equal_scores_have_no_importances():
    assert run_search(compute_quadratic, trials=6).importances() == {}
    assert run_search(lambda params: 1, trials=20).importances() == {}


def test_parent_effect_is_not_attributed_to_conditional_parameter():
    space = {
        "model": ina.Choice(list("abc")),
        "unused": ina.Float(0, 1, when={"model": "b"}),
        "x": ina.Float(0, 1),
    }
    assert (
        run_search(lambda p: (p["model"] != "b") + p["x"] / 10, space).importances()["model"] > 0.8
    )


def test_pruned_trials_are_included():
    def objective(params):
        for step in range(10):
            ina.report(compute_quadratic(params) + 1 / (1 + step), step)
        return compute_quadratic(params)

    result = run_search(objective, prune=True)
    assert sum(trial.status == "pruned" for trial in result.trials) > 10
    assert list(result.importances())[:2] == ["d", "c"]


def test_importances_are_computed_per_objective():
    direction = {"error": "minimize", "speed": "maximize"}
    result = run_search(
        lambda p: {"error": p["a"], "speed": p["e"]}, trials=25, direction=direction
    )
    assert result.importances()["a"] > 0.9 and result.importances("speed")["e"] > 0.9
    with pytest.raises(ina.ConfigError, match="expected one of"):
        result.importances("size")
