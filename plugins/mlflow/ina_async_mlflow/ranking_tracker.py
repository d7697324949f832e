"""Computes the parent run's metrics, such as `best_score`, after each trial."""

import ina_async as ina

METRIC_NAMES = ("best_score", "front_size")


class RankingTracker:
    """Adds each trial to `ranking` once, even if an outage makes the mirror write it again.

    MLflow displays the value with the highest step, so a step is the index of a result in the order
    of arrival. Trial numbers are not in that order.
    """

    def __init__(self, started: ina.Started) -> None:
        self.ranking = ina.Ranking(started.goal)
        self.metrics: dict[str, float] = {}
        self._updates_by_attempt: dict[tuple[int, float | None], tuple[int, dict[str, float]]] = {}
        for trial in started.trials:
            self.record_trial(trial)

    def record_trial(self, trial: ina.Trial) -> tuple[int, dict[str, float]]:
        """Add `trial` to the ranking if it is new. Return its step and the metrics it changed."""
        attempt, updates = (trial.number, trial.started_at), self._updates_by_attempt
        if attempt not in updates:
            self.ranking.add(trial)
            previous, self.metrics = self.metrics, self._compute_metrics()
            updates[attempt] = len(updates), dict(self.metrics.items() - previous.items())
        return updates[attempt]

    def _compute_metrics(self) -> dict[str, float]:
        best, estimate = self.ranking.best, self.ranking.estimate
        if best is None or best.score is None:
            return {}
        metrics = {"best_score": estimate.mean if estimate else best.score}
        if self.ranking.goal.is_multi_objective:
            metrics["front_size"] = self.ranking.front_size
        return metrics
