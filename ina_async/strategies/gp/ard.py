"""Automatic relevance determination (ARD): the linear input transform of a kernel."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ...core.parameters import Array


@dataclass(frozen=True)
class ArdTransform:
    """Multiplies each feature by its inverse length scale, then mixes `mixed_columns` linearly.

    The mixing lets the kernel follow a valley that is not aligned with the axes.
    """

    inverse_lengthscales: Array
    mixed_columns: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    #: The `mixed_columns` are multiplied by the identity plus this square matrix.
    mixing_matrix: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def from_mean(cls, transforms: "list[ArdTransform]") -> "ArdTransform":
        """Average `transforms` over the same features. An axis is relevant if it is in any."""
        return cls(
            np.mean([transform.inverse_lengthscales for transform in transforms], axis=0),
            transforms[0].mixed_columns,
            np.mean([transform.mixing_matrix for transform in transforms], axis=0),
        )

    def __call__(self, features: Array) -> Array:
        """Return rows whose Euclidean distances are the kernel's distances."""
        scaled = features * self.inverse_lengthscales
        if self.mixing_matrix.size:
            columns = scaled[:, self.mixed_columns]
            scaled[:, self.mixed_columns] = columns + columns @ self.mixing_matrix
        return scaled

    def compute_gradients(self, scaled: Array, gradient_output: Array) -> tuple[Array, Array]:
        """Backpropagate `gradient_output` to the `scaled` features and to `mixing_matrix`."""
        columns = self.mixed_columns
        gradient_scaled, gradient_mixed = gradient_output.copy(), gradient_output[:, columns]
        gradient_scaled[:, columns] = gradient_mixed + gradient_mixed @ self.mixing_matrix.T
        return gradient_scaled, scaled[:, columns].T @ gradient_mixed
