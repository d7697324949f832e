"""The surrogates of a search, and the schedule on which they are refitted."""

import numpy as np

from ...core.parameters import Array
from ..history import History
from .features import FeatureEncoder, InputNormalizer
from .model_list import MIN_OBSERVATIONS, ModelList, ModelListPosterior
from .posterior import Posterior
from .surrogate import Surrogate
from .training_set import Indices, TrainingSet

#: The cost of a surrogate is cubic in its training size.
MAX_TRAINING_SIZE = 80
#: A neighborhood has MIN_NEIGHBORS results, plus NEIGHBORS_PER_AXIS for each active parameter.
MIN_NEIGHBORS = 20
NEIGHBORS_PER_AXIS = 5
#: The interval between refits grows by one for every RESULTS_PER_INTERVAL_STEP results.
RESULTS_PER_INTERVAL_STEP = 40
MIN_REFIT_INTERVAL = 2
MAX_REFIT_INTERVAL = 150
#: Each refit continues from the previous one, except for a cold start at each multiple of this many
#: results. A replay therefore repeats only the refits since the last cold start.
COLD_START_INTERVAL = 1000
#: A cold start fits the models COLD_FIT_COUNT times. It uses the last COLD_RECENT_RESULTS results,
#: the COLD_SAMPLE_SIZE best, and as many that are evenly spaced over the history.
COLD_FIT_COUNT = 6
COLD_RECENT_RESULTS = 300
COLD_SAMPLE_SIZE = 100
#: A recommendation is conditioned on at most this many recent results.
MAX_RECOMMENDATION_RESULTS = 5000


class SearchModels:
    """The surrogates of one history. A refit retains the `retained_count` top results.

    After `update_models`, they are a function of the history's rows alone: a refit that is due
    at n results sees the first n rows, whenever it runs. Computing a posterior changes nothing.
    """

    def __init__(self, history: History, encoder: FeatureEncoder, retained_count: int) -> None:
        self._history, self._encoder, self._retained_count = history, encoder, retained_count
        self._normalizer = encoder.global_normalizer
        self._reset_models()

    def _reset_models(self) -> None:
        self.global_models = ModelList(self._encoder, self._history.goal)
        # Separate local models would cost a complex goal half as much CPU again, for no gain.
        self.local_models = self.global_models
        if self._history.has_simple_goal:
            self.local_models = ModelList(self._encoder, self._history.goal)
        self._failure_model = Surrogate(self._encoder, allow_log=False)
        self._cost_model = Surrogate(self._encoder, allow_log=False)
        #: The rows that the last refit kept, and those that it fitted the models to.
        self._retained_rows: Indices = np.zeros(0, dtype=np.intp)
        self._global_rows = self._failure_rows = self._retained_rows
        #: The number of results at the last refit.
        self._refit_count = 0

    def update_models(self) -> None:
        """Run the refits that have become due."""
        cold_start_count = len(self._history) // COLD_START_INTERVAL * COLD_START_INTERVAL
        if self._refit_count < cold_start_count:
            self._fit_from_priors(cold_start_count)
        while (count := _compute_next_refit_count(self._refit_count)) <= len(self._history):
            self._refit_models(count)

    def fit_for_recommendation(self) -> None:
        """Fit the models anew, and retain as many results as a recommendation can use."""
        self._fit_from_priors(len(self._history))
        recent_rows = np.arange(len(self._history))[-MAX_RECOMMENDATION_RESULTS:]
        self._retained_rows = np.union1d(self._retained_rows, recent_rows)

    def load_training_set(self, result_count: int | None = None) -> TrainingSet:
        recent_rows = range(self._refit_count, result_count or len(self._history))
        data = TrainingSet(self._history, self._encoder, self._retained_rows, recent_rows)
        data.suppress_outliers(self.local_models.ard)
        return data

    def compute_global_posterior(
        self, data: TrainingSet, pending: Array, indices: Indices | None = None
    ) -> ModelListPosterior:
        if indices is None:
            indices = data.find_with_recent(self._global_rows)
            top = data.ranking[:MIN_OBSERVATIONS]
            indices = np.union1d(indices[~data.is_failure[indices]], top)
        return self.global_models.compute_posterior(self._normalizer, data, indices, pending)

    def compute_local_posterior(
        self, data: TrainingSet, pending: Array
    ) -> tuple[ModelListPosterior, Indices]:
        """Return the posterior near the best result, and the indices that it is conditioned on."""
        neighbors, normalizer = self._select_neighborhood(data)
        return self.local_models.compute_posterior(normalizer, data, neighbors, pending), neighbors

    def compute_failure_posterior(self, data: TrainingSet) -> tuple[Posterior, Array]:
        """Return the posterior of the failure probability, and its observations."""
        features, failures = data.get_failures(data.find_with_recent(self._failure_rows))
        return self._failure_model.compute_posterior(self._normalizer, features, failures), failures

    def compute_cost_posterior(self, data: TrainingSet) -> Posterior | None:
        """Return the posterior of the log cost, or None if no result has a cost."""
        costs = data.get_log_costs(data.find_with_recent(self._global_rows))
        return self._cost_model.compute_posterior(self._normalizer, *costs) if costs else None

    def _fit_from_priors(self, result_count: int) -> None:
        self._reset_models()
        self._refit_count = older_count = max(result_count - COLD_RECENT_RESULTS, 0)
        best_rows = np.argsort(self._history.losses[:older_count], kind="stable")[:COLD_SAMPLE_SIZE]
        spaced_rows = np.arange(0, older_count, older_count // COLD_SAMPLE_SIZE + 1)
        self._retained_rows = np.union1d(best_rows, spaced_rows)
        for _ in range(COLD_FIT_COUNT):
            self._refit_models(result_count)

    def _refit_models(self, result_count: int) -> None:
        """Refit to the first `result_count` results, and discard those that no model needs."""
        data = self.load_training_set(result_count)
        data.drop_spurious_best(self.local_models.ard)
        # Under noise, retaining the best results would bias the models.
        priority = np.sort(data.ranking)[::-1] if self._history.goal.noisy else data.ranking
        global_indices = data.select_diverse(priority, MAX_TRAINING_SIZE)
        neighbors, failure_indices = global_indices[:0], global_indices
        if len(global_indices) >= MIN_OBSERVATIONS:
            self.global_models.fit(self._normalizer, data, global_indices)
            neighbors, normalizer = self._select_neighborhood(data)
            if self.local_models is not self.global_models:
                self.local_models.fit(normalizer, data, neighbors)
        if data.is_failure.any():
            newest_first = np.union1d(data.ranking, np.flatnonzero(data.is_failure))[::-1]
            failure_indices = data.select_diverse(newest_first, MAX_TRAINING_SIZE)
            self._failure_model.fit(self._normalizer, *data.get_failures(failure_indices))
        if costs := data.get_log_costs(global_indices):
            self._cost_model.fit(self._normalizer, *costs)
        top = priority[: self._retained_count]
        retained = np.concatenate([global_indices, neighbors, failure_indices, top])
        self._retained_rows, self._refit_count = data.rows[np.unique(retained)], result_count
        self._global_rows = data.rows[global_indices]
        self._failure_rows = data.rows[failure_indices]

    def _select_neighborhood(self, data: TrainingSet) -> tuple[Indices, InputNormalizer]:
        if self.local_models is self.global_models:
            nearest = data.sort_by_distance(self.global_models.ard)
            return nearest[:MAX_TRAINING_SIZE], self._normalizer
        active_count = int(np.count_nonzero(~np.isnan(data.points[data.ranking[0]])))
        count = min(MIN_NEIGHBORS + NEIGHBORS_PER_AXIS * active_count, MAX_TRAINING_SIZE)
        neighbors = data.select_neighborhood(self.local_models.ard, count)
        return neighbors, InputNormalizer.from_neighborhood(data.inputs[neighbors])


def _compute_next_refit_count(refit_count: int) -> int:
    interval = MIN_REFIT_INTERVAL + refit_count // RESULTS_PER_INTERVAL_STEP
    return max(refit_count + min(interval, MAX_REFIT_INTERVAL), MIN_OBSERVATIONS)
