"""The observer that copies a run into MLflow."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import urlparse

from mlflow import MlflowClient, get_tracking_uri
from mlflow.entities import Metric, Run, RunStatus
from mlflow.exceptions import MlflowException

import ina_async as ina

from .batch import Batch
from .outages import is_transient_error
from .ranking_tracker import METRIC_NAMES, RankingTracker

RUN_TAG = "ina.run_id"
TRIAL_TAG = "ina.trial"
PARENT_TAG = "mlflow.parentRunId"
FEASIBLE_TAG = "ina.feasible"
REQUIRE_TAG = "ina.require"
DIRECTION_TAG = "ina.direction"
#: A child run may be created before its worker starts the clock, and its start time is immutable.
START_TAG = "ina.started_at_ms"
REPORT_KEY = "ina.report"
RUN_STATUSES = {
    ina.Status.OK: "FINISHED",
    ina.Status.PRUNED: "KILLED",
    ina.Status.ABORTED: "KILLED",
}
SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN")
#: MLflow's metrics are floats, which represent integers exactly up to this value.
MAX_EXACT_INTEGER = 2**53
#: A step is a signed 64-bit integer.
MAX_STEP = 2**63 - 1


@dataclass
class _OpenChild:
    """The child run of one attempt, and the points that were logged to it while it ran."""

    run_id: str
    attempt: int
    #: (key, step, value) of the metrics in the latest batch.
    logged_points: set[tuple[str, int, float]] = field(default_factory=set)


class MlflowLog(ina.Mirror):
    """An observer that records a search in MLflow: a parent run, with a child run per trial.

    It uses its own client, and does not change the application's active run or tracking URI.

    Args:
        experiment: The name of the experiment, which is created if necessary. The default is
            taken from `MLFLOW_EXPERIMENT_NAME` or `MLFLOW_EXPERIMENT_ID`, or else is "ina_async".
        tracking_uri: The URI of a server or a database. The default is MLflow's tracking URI.
        patience: After the run ends, the timeout in seconds for retrying an unavailable server.
    """

    def __init__(
        self,
        experiment: str | None = None,
        *,
        tracking_uri: str | None = None,
        patience: float = ina.Mirror.DEFAULT_STALL_TIMEOUT,
    ) -> None:
        super().__init__(patience=patience)
        self._requested_name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._requested_id = None if experiment else os.environ.get("MLFLOW_EXPERIMENT_ID")
        self._tracking_uri = tracking_uri
        self._started: ina.Started | None = None
        self._parent_run_id = ""
        self._children_by_number: dict[str, Run] = {}
        self._open_children: dict[int, _OpenChild] = {}

    def connect(self, started: ina.Started) -> None:
        """Find or create the parent run, and read its children."""
        if started is not self._started:  # A reconnect after an outage reuses the client.
            # An attribute, because `list_secrets` searches those for credentials.
            self._resolved_uri, self._parent_run_id = self._tracking_uri or get_tracking_uri(), ""
            self._client, self._started = MlflowClient(self._resolved_uri), started
            self._tracker = RankingTracker(started)
        self._space, self._has_outcome_constraints = started.space, bool(started.require)
        # A one-letter scheme is a Windows drive letter.
        scheme = urlparse(self._client.tracking_uri).scheme
        self._is_file_store = scheme == "file" or len(scheme) < 2
        self._experiment_id = self._resolve_experiment_id()
        existing_parent = next(self._search_runs_by_tag(RUN_TAG, started.run_id), None)
        parent = existing_parent or self._client.create_run(
            self._experiment_id,
            run_name=f"search {started.run_id}",
            tags={RUN_TAG: started.run_id},
        )
        self._parent_run_id = parent.info.run_id
        self._client.update_run(self._parent_run_id, status="RUNNING")
        self._client.set_tag(self._parent_run_id, DIRECTION_TAG, str(started.goal))
        if started.require:
            self._client.set_tag(self._parent_run_id, REQUIRE_TAG, str(started.require))
        elif REQUIRE_TAG in parent.data.tags:
            self._client.delete_tag(self._parent_run_id, REQUIRE_TAG)
        self._read_children()

    def holds(self, trial: ina.Trial) -> bool:
        """Return whether a complete child run has the start time and feasibility of `trial`."""
        child = self._children_by_number.get(str(trial.number))
        start_ms = child and int(child.data.tags.get(START_TAG, child.info.start_time))
        if child is None or start_ms != _get_interval_ms(trial)[0]:
            return False
        return bool(child.data.tags.get(FEASIBLE_TAG, "True") == str(trial.feasible))

    def write(self, trial: ina.Trial) -> None:
        """Complete the child run of `trial`, replacing that of an earlier attempt."""
        start_ms, end_ms = _get_interval_ms(trial)
        step, changes = self._tracker.record_trial(trial)
        child = self._ensure_child(trial)
        # Of two values at one step, MLflow displays the later one.
        batch = self._build_trial_batch(
            trial, _get_time_ms() + 1 if child.logged_points else end_ms
        )
        batch.add_tags({START_TAG: start_ms})
        self._log_new_points(child, batch)
        if changes:
            metrics = [Metric(key, value, end_ms, step) for key, value in changes.items()]
            self._client.log_batch(self._parent_run_id, metrics, synchronous=True)
        self._terminate_run(child.run_id, RUN_STATUSES.get(trial.status, "FAILED"), end_ms)
        del self._open_children[trial.number]

    def write_progress(self, trial: ina.Trial) -> None:
        """Log the new reports and metrics of a running trial to its child run."""
        self._log_new_points(
            self._ensure_child(trial), self._build_trial_batch(trial, _get_time_ms())
        )

    def finish(self, finished: ina.Finished) -> None:
        """Log the best trial to the parent run, and terminate that run."""
        batch, now_ms = Batch(self._is_file_store), _get_time_ms()
        batch.add_tags({"ina.reason": finished.reason})
        while self._open_children:  # Their trials were cancelled.
            self._client.delete_run(self._open_children.popitem()[1].run_id)
        ranking, final_metrics = self._tracker.ranking, {}
        if (best := finished.best) and best.score is not None:
            # Logged as tags: MLflow's params are immutable, and a resume may find a better trial.
            keys = batch.assign_keys(self._space)
            for name, value in best.plain_params.items():
                batch.add_tags({f"best.{keys[name]}": value})
            values = {"score": best.score} | best.scores
            if estimate := ranking.estimate:
                values |= {f"estimate.{name}": value for name, value in asdict(estimate).items()}
            final_metrics = {key: values[name] for name, key in batch.assign_keys(values).items()}
        if ranking.goal.is_multi_objective:
            batch.add_tags({"ina.front": [trial.number for trial in ranking.front]})
        parent = self._client.get_run(self._parent_run_id)
        self._update_stale_metrics(batch, parent, final_metrics | self._tracker.metrics, now_ms)
        for tag_key in parent.data.tags:
            if tag_key.startswith(("best.", "ina.front")):
                self._client.delete_tag(self._parent_run_id, tag_key)
        batch.send_requests(self._client, self._parent_run_id)
        self._terminate_run(self._parent_run_id, "FAILED" if finished.error else "FINISHED", now_ms)

    def is_outage(self, error: BaseException) -> bool:
        """Return whether the server is busy or unreachable, or an opened database has failed."""
        return is_transient_error(error, bool(self._parent_run_id)) or super().is_outage(error)

    def list_secrets(self) -> list[str]:
        """Return the credentials in the tracking URI and in MLflow's environment variables."""
        return super().list_secrets() + [os.environ.get(name, "") for name in SECRET_VARIABLES]

    def _ensure_child(self, trial: ina.Trial) -> _OpenChild:
        """Return the child run of this attempt at `trial`, and delete that of an earlier one."""
        if child := self._open_children.get(trial.number):
            if child.attempt == trial.attempts:
                return child
            self._client.delete_run(self._open_children.pop(trial.number).run_id)
        if earlier_attempt := self._children_by_number.pop(str(trial.number), None):
            self._client.delete_run(earlier_attempt.info.run_id)
        tags = {PARENT_TAG: self._parent_run_id, TRIAL_TAG: str(trial.number)}
        start_ms, name = _get_interval_ms(trial)[0], f"trial {trial.number}"
        run = self._client.create_run(self._experiment_id, start_ms, tags, name)
        self._open_children[trial.number] = child = _OpenChild(run.info.run_id, trial.attempts)
        return child

    def _log_new_points(self, child: _OpenChild, batch: Batch) -> None:
        points = {(metric.key, metric.step, metric.value): metric for metric in batch.metrics}
        batch.metrics = [points[point] for point in points if point not in child.logged_points]
        batch.send_requests(self._client, child.run_id)
        child.logged_points = set(points)

    def _terminate_run(self, run_id: str, status: str, end_ms: int) -> None:
        # `set_terminated` prints the run's URL with its password, and shuts down the asynchronous
        # logging of the application. No other method of the client sets the end time.
        store = self._client._tracking_client.store
        store.update_run_info(run_id, RunStatus.from_string(status), end_ms, run_name=None)

    def _update_stale_metrics(
        self, batch: Batch, parent: Run, final_metrics: dict[str, float], now_ms: int
    ) -> None:
        """Log the final value of each metric for which MLflow displays another.

        That happens if a resume changed the ranking, since logged values cannot be deleted.
        """
        displayed = parent.data.metrics
        objective_keys = batch.assign_keys(["score", *self._tracker.ranking.goal.objectives])
        own_names = {*METRIC_NAMES, *objective_keys.values()}
        obsolete = {
            name: math.nan
            for name in displayed
            if name in own_names or name.startswith("estimate.")
        }
        for name, value in (obsolete | final_metrics).items():
            if displayed.get(name) != value:
                history = self._client.get_metric_history(self._parent_run_id, name)
                step = max((point.step for point in history), default=-1) + 1
                batch.metrics.append(Metric(name, value, now_ms, step))

    def _resolve_experiment_id(self) -> str:
        name, requested_id = self._requested_name, self._requested_id
        if requested_id:
            try:
                experiment = self._client.get_experiment(requested_id)
            except MlflowException as error:
                raise ina.ConfigError(f"MLFLOW_EXPERIMENT_ID={requested_id}: {error}") from error
            if name and name != experiment.name:
                raise ina.ConfigError(
                    f"MLFLOW_EXPERIMENT_ID={requested_id} is the experiment {experiment.name!r}, "
                    f"but MLFLOW_EXPERIMENT_NAME is {name!r}; unset one of them"
                )
        else:
            experiment = self._get_or_create_experiment(name or "ina_async")
        if experiment.lifecycle_stage != "active":
            raise ina.ConfigError(
                f"the MLflow experiment {experiment.name!r} is deleted; restore it, or choose "
                "another experiment"
            )
        return str(experiment.experiment_id)

    def _get_or_create_experiment(self, name: str) -> Any:
        if not self._client.get_experiment_by_name(name):
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                # Another process may have created it concurrently.
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        return self._client.get_experiment_by_name(name)

    def _search_runs_by_tag(self, tag: str, value: str) -> Iterator[Run]:
        query, page_token = f"tags.`{tag}` = '{value}'", None
        while True:
            page = self._client.search_runs([self._experiment_id], query, page_token=page_token)
            yield from page
            if not (page_token := page.token):
                return

    def _read_children(self) -> None:
        self._children_by_number, self._open_children = {}, {}
        for child in list(self._search_runs_by_tag(PARENT_TAG, self._parent_run_id)):
            if (number := child.data.tags.get(TRIAL_TAG)) is None:
                continue  # A nested run that the user created.
            if child.info.status == "RUNNING":  # Left incomplete by a kill or an outage.
                self._client.delete_run(child.info.run_id)
            else:
                self._children_by_number[number] = child

    def _build_trial_batch(self, trial: ina.Trial, time_ms: int) -> Batch:
        batch = Batch(self._is_file_store)
        # A trial from before a space migration may have other parameter names.
        keys = batch.assign_keys([*self._space, *trial.plain_params])
        for name, value in trial.plain_params.items():
            batch.add_param(keys[name], value)
        metrics = ({} if trial.score is None else {"score": trial.score}) | trial.values
        metrics |= {f"ina.spent.{name}": total for name, total in trial.spent.items()}
        for name, key in batch.assign_keys(metrics).items():
            if _is_representable_as_metric(metrics[name]):
                batch.metrics.append(Metric(key, float(metrics[name]), time_ms, 0))
            else:
                batch.add_tags({f"metric.{key}": metrics[name]})
        for step, value in trial.reports.items():
            if step <= MAX_STEP:
                batch.metrics.append(Metric(REPORT_KEY, value, time_ms, step))
            else:
                batch.add_tags({f"ina.report.{step}": value})
        batch.add_tags({"ina.horizon": trial.horizon, "ina.status": trial.status})
        if not trial.feasible or (self._has_outcome_constraints and trial.score is not None):
            batch.add_tags({FEASIBLE_TAG: trial.feasible})
        if trial.confirmation:
            batch.add_tags({"ina.confirmation": trial.confirmation})
        if trial.attempts > 1:
            batch.add_tags({"ina.attempts": trial.attempts})
        if trial.error:
            batch.add_tags({"ina.error": trial.error})
        return batch


def _is_representable_as_metric(value: Any) -> bool:
    if isinstance(value, float):
        # MLflow's databases would clamp an infinity to the largest float.
        return not math.isinf(value)
    return isinstance(value, int) and abs(value) <= MAX_EXACT_INTEGER


def _get_time_ms() -> int:
    return int(time.time() * 1000)


def _get_interval_ms(trial: ina.Trial) -> tuple[int, int]:
    """Return the trial's start and end, in milliseconds since the epoch."""
    start = trial.started_at or 0
    return int(start * 1000), int((start + (trial.seconds or 0)) * 1000)
