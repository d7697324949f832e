"""Re-evaluating the best trial rejects a changed objective, and accepts an unchanged one."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ina_async as ina
from ina_async.resume.reevaluation import TrialValidator

STORED_RUNS_DIRECTORY = Path(__file__).parents[1] / "stored"
NOISE_SAMPLERS = {
    "normal": lambda rng: rng.normal(0, 0.1),
    "small": lambda rng: rng.normal(0, 1e-5),
    "accuracy": lambda rng: rng.binomial(20, 0.1) / 20,
    "heavy-tailed": lambda rng: rng.standard_t(3) / 20,
    "diverging": lambda rng: rng.normal(0, 0.01) + 1e6 * (rng.random() < 0.15),
    "low outliers": lambda rng: rng.normal(0, 0.002) - 5 * (rng.random() < 0.15),
    "flaky": lambda rng: rng.normal(0, 0.1) if rng.random() < 0.8 else np.nan,
}


class OffsetObjective:
    def __init__(self, offset):
        self.offset = offset

    def __call__(self, params):
        return params["x"] + self.offset


def compute_loss(params, l1=0, l2=0, flag=False, table=None, metric=np.min):
    return metric([params["x"], 2]) + l1 + 2 * l2 + flag + (table or {"a": 0})["a"]


@pytest.mark.parametrize(
    ("objective", "changed_objective"),
    [
        (OffsetObjective(0), OffsetObjective(100)),
        (OffsetObjective(0), OffsetObjective(-1e-4)),
        (partial(compute_loss, l1=1), partial(compute_loss, l2=1)),
        (partial(compute_loss, flag=False), partial(compute_loss, flag=True)),
        (partial(compute_loss, table={"a": 1}), partial(compute_loss, table={"a": 2})),
        (partial(compute_loss, metric=np.min), partial(compute_loss, metric=np.max)),
    ],
)
def test_changed_runtime_value_is_rejected_even_for_finished_run(
    run_engine, objective, changed_objective
):
    best = run_engine(objective).best
    store_bytes, events = Path("run.db").read_bytes(), []
    with pytest.raises(ina.AnotherRun, match=rf"trial {best.number} scored .* and now scores"):
        run_engine(changed_objective, observers=[events.append])
    assert (Path("run.db").read_bytes(), events) == (store_bytes, [])


def test_small_change_is_detected_when_noise_comes_from_trial_seed(run_engine):
    def objective(params, offset):
        return np.random.default_rng(ina.current_trial().seed).normal() + offset

    run_engine(partial(objective, offset=0))
    with pytest.raises(ina.AnotherRun, match="now scores"):
        run_engine(partial(objective, offset=0.01))
    assert len(run_engine(partial(objective, offset=0), 9, seed=1).trials) == 9


def test_changed_or_missing_data_file_is_rejected_unless_version_is_passed(run_engine):
    calls = []

    def objective(params):
        calls.append(params)
        return params["x"] + float(Path("data").read_text())

    Path("data").write_text("0")
    run_engine(objective)
    Path("data").write_text("100")
    with pytest.raises(ina.AnotherRun, match=r"now scores 100.*version="):
        run_engine(objective, 9)
    assert len(calls) == 8 + 2
    Path("data").unlink()
    with pytest.raises(ina.StoreError, match=r"version=.*FileNotFoundError") as exc_info:
        run_engine(objective, 9)
    assert not isinstance(exc_info.value, ina.AnotherRun)
    calls.clear()
    assert (len(run_engine(objective, version="v1").trials), calls) == (8, [])
    with pytest.raises(ina.AnotherRun, match="was 'v1' and is now 'v2'"):
        run_engine(objective, version="v2")


def test_unchanged_objective_is_reevaluated_once_with_best_seed_and_unused_number(run_engine):
    calls = []

    def objective(params):
        calls.append(trial := ina.current_trial())
        return params["x"] + np.random.default_rng(trial.seed).normal()

    best = run_engine(objective).best
    resumed = run_engine(objective, 12)
    assert len(calls) == 12 + 1
    reevaluation = calls[8]
    assert (reevaluation.params, reevaluation.seed) == (best.params, calls[best.number].seed)
    assert reevaluation.number > 10**6
    expected = run_engine(objective, 12, store=None)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in expected.trials]


def test_engine_reevaluates_own_trial_instead_of_added_result(run_engine):
    run_engine(compute_loss, 3)
    ina.Search({"x": ina.Float(0, 1)}, store="run.db").add({"x": 0.1}, -1)
    assert run_engine(compute_loss, 3).best.score == -1


def test_format_1_digest_is_ignored_and_best_trial_is_reevaluated(run_engine):
    shutil.copy(STORED_RUNS_DIRECTORY / "format-1-digest.db", "run.db")
    store_bytes, stored_trials = Path("run.db").read_bytes(), ina.load("run.db").trials
    with pytest.raises(ina.AnotherRun, match="now scores"):
        run_engine(OffsetObjective(1))
    assert Path("run.db").read_bytes() == store_bytes
    resumed = run_engine(OffsetObjective(0), 9)
    assert resumed.trials[:6] == stored_trials == ina.load("run.db").trials[:6]


def measure_rejection_rate(noise_name, trial_count, offset, resume_count):
    """Simulate resumes of noisy runs whose true scores have since changed by `offset`."""
    sample_noise, rng = NOISE_SAMPLERS[noise_name], np.random.default_rng(0)
    rejection_count = 0
    for _ in range(resume_count):
        true_scores = rng.random(trial_count) ** 4
        trials = [
            ina.Trial(number, {}, "local").apply_outcome(ina.Outcome.of(score + sample_noise(rng)))
            for number, score in enumerate(true_scores)
        ]
        if (ranking := ina.Ranking(ina.Goal(), trials)).best:
            validator = TrialValidator(ranking.goal, ranking.top(trials, trial_count), seed=0)
            true_score = true_scores[validator.trial.number]
            while not validator.is_done:
                validator.add_outcome(ina.Outcome.of(true_score + sample_noise(rng) + offset))
            rejection_count += bool(validator.mismatch or validator.error)
    return rejection_count / resume_count


@pytest.mark.parametrize("noise_name", NOISE_SAMPLERS)
def test_noise_rarely_causes_rejection(noise_name):
    measure_rate = partial(measure_rejection_rate, noise_name, offset=0, resume_count=1000)
    assert noise_name == "low outliers" or measure_rate(trial_count=3) < 1 / 200
    assert measure_rate(trial_count=40) < 1 / 200


@pytest.mark.parametrize("noise_name", ["normal", "small", "accuracy"])
def test_change_is_detected_despite_noise(noise_name):
    assert measure_rejection_rate(noise_name, trial_count=40, offset=3, resume_count=100) > 0.95
