"""Replication batches and estimates of noisy searches."""

import numpy as np
import pytest

import ina_async as ina

PLANE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
STRATEGIES = ["classic", "adaptive", "guided"]
SIZE_LIMIT = {"size": ina.AtMost(0.5)}
NOISE_MODELS = {
    "homoscedastic": lambda true_score, rng: true_score + rng.normal(0, 0.3),
    "heteroscedastic": lambda true_score, rng: true_score + rng.normal(0, (1 - true_score) ** 4),
    "bernoulli": lambda true_score, rng: float(rng.random() < true_score),
}


def compute_metrics(params):
    x, y = params["x"], params["y"]
    return {"error": (1 - x) ** 2 + (y - 0.3) ** 2, "speed": 1 - x, "size": x + y / 10}


def compute_noisy_score(params):
    noise = np.random.default_rng(ina.current_trial().seed).normal(0, 0.05)
    return {
        "score": compute_metrics(params)["error"] + noise,
        "size": compute_metrics(params)["size"],
    }


def run_engine(objective, trials=30, **options):
    options = {"seed": 0, "backend": "thread"} | options
    return ina.Engine(objective, PLANE, trials=trials, **options).run_sync()


@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_estimate_is_unbiased_and_its_error_is_calibrated(noise):
    residuals, errors, rng = [], [], np.random.default_rng(0)
    for seed in range(40):
        search = ina.Search({"x": ina.Float(0.1, 0.6)}, noisy=True, strategy="adaptive", seed=seed)
        for _ in range(30):
            trial = search.ask()
            search.tell(trial, NOISE_MODELS[noise](trial.params["x"], rng))
            if search.asked in (20, 30):
                residuals.append(search.estimate.mean - search.best.params["x"])
                errors.append(search.estimate.error)
    assert abs(np.mean(residuals)) < 3 * np.std(residuals) / np.sqrt(len(residuals))
    assert np.mean(np.abs(residuals) < 2 * np.array(errors)) > 0.85
    assert np.median(errors) < 2 * np.std(residuals)


def test_batch_continues_after_failure_and_failed_batch_keeps_previous_best():
    search, rng = ina.Search(PLANE, noisy=True, seed=0), np.random.default_rng(0)
    for number in range(30):
        trial = search.ask()
        fails = number == 16 or number >= 26
        search.tell(
            trial, OSError() if fails else compute_metrics(trial.params)["error"] + rng.random() / 9
        )
    assert (search.best.number, search.estimate.count) == (17, 3)


@pytest.mark.parametrize("workers", [1, 3])
def test_run_ends_with_batch_even_when_resume_raises_trial_limit(workers):
    options = {"noisy": True, "store": "run.db", "workers": workers, "reproducible": True}
    for trial_limit in (12, 18, 22, 40):
        result = run_engine(compute_noisy_score, trial_limit, **options)
        replicates = [trial for trial in result.trials if trial.confirmation == trial_limit]
        assert (len(result.trials), result.best, len(replicates)) == (trial_limit, replicates[0], 4)
        assert result.estimate.mean == pytest.approx(np.mean([t.score for t in replicates]))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_noisy_run_replicates_points_within_trial_limit(strategy):
    def objective(params):
        return params["n"] + np.random.default_rng(ina.current_trial().seed).normal(0, 0.7)

    options = {"trials": 40, "seed": 0, "backend": "thread", "strategy": strategy, "noisy": True}
    result = ina.Engine(objective, {"n": ina.Int(0, 4)}, **options).run_sync()
    assert (result.reason, len({trial.score for trial in result.trials})) == ("trials", 40)
    replicates = result.trials[-result.estimate.count :]
    assert [trial.params for trial in replicates] == [result.best.params] * len(replicates)
    assert result.estimate.mean == pytest.approx(np.mean([trial.score for trial in replicates]))
    assert result.best.params == {"n": 0}


def test_noise_neither_reaches_target_nor_resets_patience():
    def sample_noise(params):
        return np.random.default_rng(ina.current_trial().seed).normal()

    options = {"noisy": True, "strategy": "adaptive"}
    assert run_engine(sample_noise, 100, target=-2, **options).reason == "trials"
    result = run_engine(sample_noise, 1000, patience=10, **options)
    assert (result.reason, result.estimate.count >= 4) == ("patience", True)


@pytest.mark.parametrize("reproducible", [False, True])
def test_final_batch_waits_for_pending_results(reproducible):
    options = {"noisy": True, "strategy": "adaptive", "workers": 8, "reproducible": reproducible}
    assert run_engine(compute_noisy_score, 12, **options).estimate.count >= 4


def test_point_with_infeasible_replicates_is_not_best():
    def objective(params):
        return {"score": 0, "size": 0.4 if ina.current_trial().number % 4 == 1 else 0.9}

    options = {"trials": 12, "backend": "thread", "noisy": True, "require": SIZE_LIMIT}
    assert ina.Engine(objective, {"x": 1}, **options).run_sync().best is None


def test_few_added_trials_extend_last_batch():
    first, second = (
        run_engine(compute_noisy_score, n, noisy=True, store="run.db", strategy="adaptive")
        for n in (30, 32)
    )
    assert (second.best, second.estimate.count) == (first.best, first.estimate.count + 2)
    assert "estimate=Estimate(mean=" in repr(second)
