"""What transfer learning knows about earlier tasks, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from .space import Params, Space, convert_lists_to_tuples


@dataclass(frozen=True)
class Source:
    """The losses of one or more earlier tasks at common points. A preset is one of these."""

    space: Space
    #: The stored params of each point.
    rows: list[Params]
    #: A list for each task, with a value for each row. Its scale is roughly logarithmic.
    losses: list[list[float]]
    #: The values that are assumed for parameters that the new search lacks.
    default_params: Params
    #: The hyperparameters of the Gaussian process that interpolates `losses`.
    inverse_lengthscales: list[float]
    #: A square matrix over the continuous parameters, row by row; empty if there are too many.
    mixing: list[float]
    noise_variance: float

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"space": self.space.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Create a source from the output of `to_dict`, also after a JSON round trip."""
        default_params, *rows = (
            {name: convert_lists_to_tuples(value) for name, value in params.items()}
            for params in (data["default_params"], *data["rows"])
        )
        space = Space.from_dict(data["space"])
        return cls(**{**data, "space": space, "rows": rows, "default_params": default_params})
