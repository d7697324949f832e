"""Encodes points as feature vectors, the inputs of a Gaussian process."""

import math
from collections.abc import Callable

import numpy as np

from ...core.parameters import Array
from ...core.space import Space
from .linalg import compute_squared_norms

#: A choice with more values than this gets a random embedding of this size instead of one-hot.
MAX_EMBEDDING_SIZE = 24
#: Embeddings shrink, down to MIN_EMBEDDING_SIZE, to keep their total size within this.
MAX_EMBEDDED_FEATURES = 1000
MIN_EMBEDDING_SIZE = 2
#: Puts two values of a choice about as far apart as the two values of a Boolean parameter.
EMBEDDING_NORM = 0.4
#: A parameter with more values than this is treated as continuous.
MAX_DISCRETE_VALUES = 20
#: With more continuous axes, there are never enough results to learn an ARD mixing matrix.
MAX_MIXED_AXES = 16
#: The number of random points from which the mean count of active parameters is estimated.
ACTIVITY_SAMPLE_SIZE = 32


class FeatureEncoder:
    """Encodes the points of one space: numbers unchanged, and choices one-hot.

    Those features are the *inputs*. With `compute_basis`, its columns follow them: the mean of a
    `TransferPrior` and its other basis functions. Distances are measured on the inputs alone.
    """

    def __init__(self, space: Space, compute_basis: Callable[[Array], Array] | None = None) -> None:
        self._compute_basis = compute_basis
        choice_sizes = {
            index: int(axis.size)
            for index, axis in enumerate(space.axes.values())
            if space.is_choice[index] and axis.size > 2
        }
        max_size = MAX_EMBEDDING_SIZE
        if sum(min(size, max_size) for size in choice_sizes.values()) > MAX_EMBEDDED_FEATURES:
            max_size = max(MAX_EMBEDDED_FEATURES // len(choice_sizes), MIN_EMBEDDING_SIZE)
        self._embeddings = {
            axis: _create_embedding(size, max_size) for axis, size in choice_sizes.items()
        }
        self._scalar_axes = [axis for axis in range(space.dimensions) if axis not in choice_sizes]
        embedded_axes = [axis for axis, embedding in self._embeddings.items() for _ in embedding.T]
        #: For each feature, the index of its axis.
        self.feature_axes = np.array(self._scalar_axes + embedded_axes)
        self.input_count = len(self.feature_axes)
        #: The number of earlier tasks: each has a basis function, and so does their mean.
        self.task_count = (
            compute_basis(np.zeros((1, space.dimensions))).shape[1] - 1 if compute_basis else 0
        )
        #: For each axis, the index of its first feature.
        self.first_features = np.unique(self.feature_axes, return_index=True)[1]
        #: For each axis, the distance between adjacent values, or 0 if it has no grid.
        self.grid_spacings = np.array([1 / axis.size for axis in space.axes.values()])
        has_many_values = np.array([a.size > MAX_DISCRETE_VALUES for a in space.axes.values()])
        self.is_numeric = ~space.is_choice[self.feature_axes]
        self.is_continuous = has_many_values[self.feature_axes] & self.is_numeric
        continuous = np.flatnonzero(self.is_continuous)
        #: The features that an ARD transform mixes.
        self.mixed_columns = continuous if 1 < len(continuous) <= MAX_MIXED_AXES else continuous[:0]
        sample = space.snap_points(
            np.random.default_rng(0).random((ACTIVITY_SAMPLE_SIZE, space.dimensions))
        )
        active_count = np.count_nonzero(~np.isnan(sample)) / ACTIVITY_SAMPLE_SIZE
        #: Normalizes uniform points, whose variance is 1/12 on each active axis.
        self.global_normalizer = InputNormalizer(
            np.zeros(self.input_count), math.sqrt(active_count / 12)
        )

    def encode(self, points: Array) -> Array:
        """Return a feature vector per point: its inputs, and then its basis functions."""
        inputs = self.encode_inputs(points)
        return np.hstack([inputs, self._compute_basis(points)]) if self._compute_basis else inputs

    def encode_inputs(self, points: Array) -> Array:
        """Return the inputs of each point. The center of a range and an inactive axis are 0."""
        scalars = (points[:, self._scalar_axes] if self._embeddings else points) - 0.5
        scalars[np.isnan(scalars)] = 0
        # fmin maps NaN to 1, which selects the embedding's last row.
        embedded = [
            embedding[(np.fmin(points[:, axis], 1) * (len(embedding) - 1)).astype(int)]
            for axis, embedding in self._embeddings.items()
        ]
        return np.hstack([scalars, *embedded]) if embedded else scalars


class InputNormalizer:
    """Centers and scales the inputs, so that the same priors suit a region of any size."""

    def __init__(self, origin: Array, radius: float) -> None:
        self._origin, self._radius = origin, radius or 1.0

    @classmethod
    def from_neighborhood(cls, inputs: Array) -> "InputNormalizer":
        """Center on the first row, and scale by the root mean square distance from it."""
        offsets = inputs - inputs[0]
        return cls(inputs[0], math.sqrt(compute_squared_norms(offsets).mean()))

    def __call__(self, features: Array) -> Array:
        inputs, basis = features[:, : len(self._origin)], features[:, len(self._origin) :]
        normalized = (inputs - self._origin) / self._radius
        return np.hstack([normalized, basis]) if basis.shape[1] else normalized


def _create_embedding(value_count: int, max_size: int) -> Array:
    """Return a row for each value of a choice, and a last row for the inactive state."""
    if value_count <= max_size:
        return EMBEDDING_NORM * np.eye(value_count + 1, value_count)
    rng = np.random.default_rng(0)
    return EMBEDDING_NORM * rng.normal(0, max_size**-0.5, (value_count + 1, max_size))
