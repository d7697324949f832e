"""Reverts a repeated import's changes to `os.environ`, whose result a worker has inherited."""

import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

#: Enough to compare two values, and too few to identify a secret on another host.
CHECKSUM_MASK = 0xFFFF
#: The variables that the pool sets for a worker, such as its GPUs, with the parent's values.
AssignedVariables = Mapping[str, str | None]


class EnvironmentRestorer:
    """Is created in the parent process, and sent to a worker."""

    def __init__(self) -> None:
        self._parent_checksums = _compute_checksums()
        self._uninherited_names: set[str] = set()
        #: (the worker's value, the parent's) for each assigned variable that the user's code reads.
        self._substitutions: list[tuple[str, str]] = []

    def compare_with_parent(
        self, assigned_variables: AssignedVariables, sources: Collection[bytes]
    ) -> None:
        """Call this when the worker starts, with the `sources` of the user's modules.

        A cluster's worker has an environment of its own, so it needs the import's assignments.
        """
        differences = self._parent_checksums.items() ^ _compute_checksums().items()
        self._uninherited_names = {name for name, _ in differences} - assigned_variables.keys()
        self._substitutions = [
            (os.environ[name], parent_value)
            for name, parent_value in assigned_variables.items()
            if parent_value and os.getenv(name) and any(name.encode() in text for text in sources)
        ]

    @contextmanager
    def restore_on_exit(self) -> Iterator[None]:
        saved_variables = dict(os.environ)
        try:
            yield
        finally:
            for name in {*saved_variables, *os.environ} - self._uninherited_names:
                if name not in saved_variables:
                    del os.environ[name]
                elif not self._is_equivalent(os.getenv(name), saved_variables[name]):
                    os.environ[name] = saved_variables[name]

    def _is_equivalent(self, value: str | None, inherited_value: str) -> bool:
        """A value that the import derives from the worker's GPUs, for example, has to differ."""
        return value is not None and inherited_value in (
            value,
            *(value.replace(*substitution) for substitution in self._substitutions),
        )


def _compute_checksums() -> dict[str, int]:
    return {
        name: zlib.crc32(os.fsencode(value)) & CHECKSUM_MASK for name, value in os.environ.items()
    }
