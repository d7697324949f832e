"""An ask-and-tell interface in terms of an estimator's parameters."""

from collections.abc import Hashable

import ina_async as ina

from .grids import GridSpace, Params
from .value_keys import compute_value_key


class CandidateProposer:
    """Proposes up to `n_iter` distinct candidates.

    Several trials can map to one candidate, for example when grids overlap. They all get its score.
    `baseline` is the first candidate, and may be outside the space.
    """

    def __init__(
        self,
        grid_space: GridSpace,
        strategy: str | ina.Strategy,
        seed: int,
        n_iter: int,
        baseline: Params | None,
    ) -> None:
        self._grid_space = grid_space
        self._search = ina.Search(
            grid_space.space, direction="maximize", strategy=strategy, seed=seed
        )
        self._remaining_count = n_iter
        self._baseline = self._unasked_baseline = baseline
        self._scores_by_key: dict[Hashable, float | ina.Outcome] = {}
        self._pending_trials_by_key: dict[Hashable, list[ina.Trial]] = {}
        #: The key of each pending candidate, saved because a fit may mutate the candidate's values.
        self._keys_by_candidate_id: dict[int, Hashable] = {}

    def ask(self, count: int) -> list[Params]:
        """Return `count` new candidates, or fewer if `n_iter` or the space is exhausted."""
        candidates: list[Params] = []
        if baseline := self._unasked_baseline:
            self._unasked_baseline = None
            self._add_candidate(baseline, [])
            candidates.append(baseline)
        while len(candidates) < count and self._remaining_count and (trial := self._search.ask()):
            candidate = self._grid_space.to_candidate(trial.params)
            key = compute_value_key(candidate)
            if key in self._scores_by_key:
                self._search.tell(trial, self._scores_by_key[key])
            elif key in self._pending_trials_by_key:
                self._pending_trials_by_key[key].append(trial)
            else:
                self._add_candidate(candidate, [trial])
                candidates.append(candidate)
        return candidates

    def _add_candidate(self, candidate: Params, trials: list[ina.Trial]) -> None:
        key = self._keys_by_candidate_id[id(candidate)] = compute_value_key(candidate)
        self._pending_trials_by_key[key] = trials
        self._remaining_count -= 1

    def tell(self, candidate: Params, score: float | ina.Outcome) -> None:
        """Record the score of a candidate that `ask` returned."""
        key = self._keys_by_candidate_id.pop(id(candidate))
        self._scores_by_key[key] = score
        for trial in self._pending_trials_by_key.pop(key):
            self._search.tell(trial, score)
        if candidate is self._baseline:
            params = self._grid_space.to_trial_params(candidate)
            self._search.add(params, score, allow_out_of_space=True)
