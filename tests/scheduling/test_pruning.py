import math
import threading

import numpy as np
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}
FINAL_SCORES = np.linspace(1, 2, 8)


def make_objective(sign=1):
    def objective(params):
        for step in range(100):
            try:
                ina.report(sign * (abs(params["x"] - 0.3) + 1 / (step + 1) ** 2), step)
            except Exception:
                return "`except Exception` must not catch the pruning exception"
        return sign * abs(params["x"] - 0.3)

    return objective


def run_engine(objective, **options):
    options = {"trials": 30, "seed": 0, "prune": True, "backend": "thread"} | options
    return ina.Engine(objective, SPACE, **options).run_sync()


def make_curve(final, start=3.0, decay=3.0, steps=100):
    """Return scores that decay exponentially from `start` towards `final`."""
    return [final + (start - final) * math.exp(-step / decay) for step in range(steps)]


def make_fold_means(mean, noise=(0, 0, 0, 0, 0)):
    """Return the running mean over five folds, some of which are much harder than others."""
    return list(np.cumsum(np.add([0, 3, -2, 1, -2], noise) + mean) / np.arange(1, 6))


def evaluate_curve(scores, rule=None, direction="minimize", select_score=lambda scores: scores[-1]):
    sign = ina.Direction(direction).to_loss(1)

    def objective(params):
        for step, score in enumerate(scores):
            ina.report(sign * score, step)
        return sign * select_score(scores)

    return ina.Task(0, {}, pruning_rule=rule).run(objective)


def find_pruning_step(scores, completed_curves, rule, direction, **options):
    """Train `rule` on `completed_curves`. Return the step at which it prunes `scores`, or None."""
    for number, curve in enumerate(completed_curves):
        outcome = evaluate_curve(curve, None, direction, **options)
        trial = ina.Trial(number, {}, ina.Horizon.LOCAL).apply_outcome(outcome)
        rule.learn(trial, ina.Direction(direction))
    outcome = evaluate_curve(scores, rule, direction, **options)
    assert outcome.status in ("ok", "pruned"), outcome.error
    return max(outcome.reports) if outcome.status == "pruned" else None


CURVES = [make_curve(final) for final in FINAL_SCORES]
SHORT_CURVES = [make_curve(final, final + 1, steps=5) for final in FINAL_SCORES]
UNEVEN_CURVES = [
    make_curve(final, steps=30 + 10 * index) for index, final in enumerate(FINAL_SCORES)
]
FOLD_NOISE = np.random.default_rng(0).normal(0, 0.1, (len(FINAL_SCORES), 5))
FOLDS = [make_fold_means(mean, noise) for mean, noise in zip(FINAL_SCORES, FOLD_NOISE, strict=True)]
DECREASING_FOLDS = [mean + np.array([3, 2, 1]) for mean in FINAL_SCORES]

FLAT_CURVE = [3.0] * 100
PLATEAU_CURVE = [3.0] * 6 + make_curve(0.5, steps=94)
SPIKED_CURVE = np.linspace(3, -0.5, 100) + 0.2 * (np.arange(100) == 11)
DIVERGED_CURVE = make_curve(0.5, steps=20) + [math.nan] * 80
LONG_SLOW_CURVE = make_curve(0.5, decay=120, steps=600)
NOISY_FOLD_MEANS = make_fold_means(0.95, [0.15, 0, 0, 0, -0.15])
WORSE_FOLD_MEANS = list(DECREASING_FOLDS[0] + 0.5)

#: Completed curves, the running trial's scores, `Pruner` options, and the expected pruning step.
CASES = {
    "flat curve is pruned after the default warm-up": (CURVES, FLAT_CURVE, {}, 9),
    "plateau within the warm-up continues": (CURVES, PLATEAU_CURVE, {}, None),
    "plateau is pruned without a warm-up": (CURVES, PLATEAU_CURVE, {"warmup": 0}, 1),
    "longer warm-up delays pruning": (CURVES, FLAT_CURVE, {"warmup": 40}, 45),
    "warm-up beyond the last step disables pruning": (CURVES, FLAT_CURVE, {"warmup": 100}, None),
    "four completed trials are too few": (CURVES[:4], FLAT_CURVE, {}, None),
    "better curve continues": (CURVES, make_curve(0.99), {}, None),
    "worse curve is pruned once it converges": (CURVES, make_curve(1.5), {}, 22),
    "curve slower than any completed one continues": (CURVES, make_curve(0.5, decay=50), {}, None),
    "slow curve with a spike continues": (CURVES, SPIKED_CURVE, {}, None),
    "linear descent to the best continues": (CURVES, list(np.linspace(3, 0.99, 100)), {}, None),
    "last step is not pruned": (CURVES, [*make_curve(0.9, steps=99), 9.0], {}, None),
    "diverged curve is pruned": (CURVES, DIVERGED_CURVE, {}, 19),
    "first epoch has no improvement rate": (SHORT_CURVES, [9.0, 5.0, 2.0, 1.0, 0.5], {}, None),
    "uneven lengths: flat curve is pruned": (UNEVEN_CURVES, FLAT_CURVE, {}, 2),
    "uneven lengths: converging curve is pruned": (UNEVEN_CURVES, make_curve(2.5, decay=8), {}, 2),
    "uneven lengths: long slow curve continues": (UNEVEN_CURVES, LONG_SLOW_CURVE, {}, None),
    "bad first fold is pruned": (FOLDS, make_fold_means(2), {}, 0),
    "fold that is hard for all trials continues": (FOLDS, make_fold_means(0.9), {}, None),
    "gap within the fold noise continues": (FOLDS, NOISY_FOLD_MEANS, {}, None),
    "gap within the fold noise is pruned at high risk": (FOLDS, NOISY_FOLD_MEANS, {"risk": 0.5}, 0),
    "decreasing fold means delay pruning": (DECREASING_FOLDS, WORSE_FOLD_MEANS, {}, 1),
    "by_fold removes the delay": (DECREASING_FOLDS, WORSE_FOLD_MEANS, {"by_fold": True}, 0),
    "bad second fold is pruned": (FOLDS, make_fold_means(1, [0, 2, 0, 0, 0]), {}, 1),
}


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize(
    ("completed_curves", "scores", "options", "expected_step"), CASES.values(), ids=CASES
)
def test_pruner_stops_at_expected_step(completed_curves, scores, options, expected_step, direction):
    rule = ina.Pruner(**options)
    assert find_pruning_step(scores, completed_curves, rule, direction) == expected_step


def make_boosting_curve(final, rate):
    """Return a converging curve whose length is inversely proportional to `rate`."""
    return make_curve(final, decay=1 / rate, steps=int(8 / rate))


@pytest.mark.parametrize("rate", [0.3, 0.03, 0.003])
def test_early_stopped_curve_is_judged_by_its_limit_at_any_speed(rate):
    curves = list(map(make_boosting_curve, FINAL_SCORES, np.geomspace(0.1, 0.3, 8)))
    loser, winner = make_boosting_curve(1.3, rate), make_boosting_curve(0.99, rate)
    assert find_pruning_step(loser, curves, ina.Pruner(), "minimize") < len(loser) / 2
    assert find_pruning_step(winner, curves, ina.Pruner(), "minimize") is None


def test_search_with_pruning_prefers_trials_of_few_steps():
    def compute_mean_length(prune):
        async def objective(params):
            scores = make_boosting_curve(1 + abs(params["x"] - 0.3), params["rate"])
            for step, score in enumerate(scores):
                ina.report(score, step)
            return min(scores)

        space = SPACE | {"rate": ina.Float(0.01, 0.3, log=True)}
        result = ina.Engine(objective, space, trials=30, seed=0, prune=prune).run_sync()
        assert result.best.score < 1.02
        return np.mean([8 / trial.params["rate"] for trial in result.trials[10:]])

    assert compute_mean_length(prune=True) < 0.7 * compute_mean_length(prune=False)


def test_overfitting_trial_continues_if_trials_return_their_best_report():
    curves = [[*scores, scores[-1] + 0.01] for scores in CURVES]
    scores = make_curve(0.5, steps=20) + [2.0] * 80
    assert find_pruning_step(scores, curves, ina.Pruner(), "minimize", select_score=min) is None
    assert find_pruning_step(scores, curves, ina.Pruner(), "minimize") is not None


@pytest.mark.parametrize(("step", "status"), [(2.0, "ok"), (2.5, "failed"), (-1, "failed")])
def test_step_must_be_non_negative_and_integral(step, status):
    assert ina.Task(0, {}).run(lambda params: ina.report(1, step) or 1).status == status


def test_long_curve_is_downsampled_and_keeps_its_last_step():
    reports = evaluate_curve(range(10_000)).reports
    assert len(reports) < 60
    assert list(reports)[:3] + list(reports)[-1:] == [0, 1, 2, 9999]


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_unpromising_trials_are_pruned_and_have_no_score(direction, sign):
    result = run_engine(make_objective(sign), direction=direction, trials=40)
    pruned_trials = [trial for trial in result.trials if trial.status == "pruned"]
    assert {trial.status for trial in result.trials} == {"ok", "pruned"}
    assert len(pruned_trials) > 10
    assert all(trial.score is None for trial in pruned_trials)
    assert result.best.params["x"] == pytest.approx(0.3, abs=0.01)


def test_report_does_not_prune_without_a_rule_or_outside_a_trial():
    result = run_engine(make_objective(), trials=15, prune=False)
    assert {trial.status for trial in result.trials} == {"ok"}
    assert make_objective()(result.best.params) == result.best.score
    with pytest.raises(ina.InaError, match="inside an objective"):
        ina.current_trial()


def make_custom_rule():
    class ThresholdRule:
        """A class that workers cannot import. It prunes at step 10, which is not retained."""

        best_score = math.inf

        def learn(self, trial, direction):
            if trial.score is not None:
                self.best_score = min(self.best_score, trial.score)

        def should_prune(self, reports):
            return reports.get(10, -math.inf) > self.best_score + 0.05

    return ThresholdRule()


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_custom_rule_is_copied_to_each_trial(backend):
    rule = make_custom_rule()
    trials = run_engine(make_objective(), prune=rule, backend=backend, trials=15).trials
    assert {max(trial.reports) for trial in trials if trial.status == "pruned"} == {10}
    assert rule.best_score == math.inf


@pytest.mark.parametrize("rule", [ina.Pruner(warmup=3), make_custom_rule()])
def test_resumed_run_prunes_like_an_uninterrupted_run(rule, tmp_path):
    def run_trials(**options):
        result = run_engine(make_objective(), prune=rule, workers=2, reproducible=True, **options)
        return [(trial.params, trial.status, trial.reports) for trial in result.trials]

    run_trials(trials=14, store=tmp_path / "run.db")
    assert run_trials(store=tmp_path / "run.db") == (expected := run_trials())
    assert any(status == "pruned" for _, status, _ in expected[14:])


def test_run_warns_if_every_trial_is_pruned():
    rule = make_custom_rule()
    rule.best_score = -math.inf
    with pytest.warns(ina.SearchWarning, match="every trial was pruned"):
        assert run_engine(make_objective(), prune=rule, trials=3).best is None


def test_invalid_arguments_are_rejected_by_the_constructors():
    uncopyable_rule = ina.Pruner()
    uncopyable_rule.lock = threading.Lock()
    for prune in ("median", None, 0.5, ina.Pruner, lambda reports: True, uncopyable_rule):
        with pytest.raises(ina.ConfigError, match="prune="):
            ina.Engine(make_objective(), SPACE, prune=prune)
    for name, values in {"warmup": (-1, 0.5, "3", True), "risk": (0, 0.6, math.nan, "0.1")}.items():
        for value in values:
            with pytest.raises(ina.ConfigError, match=f"{name}="):
                ina.Pruner(**{name: value})
