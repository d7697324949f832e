"""The arguments of `Engine`, validated before a run starts."""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import registry
from ..backends.base import Backend
from ..backends.evaluation import Objective
from ..backends.process.backend import ProcessBackend
from ..backends.setup import ObjectiveWithSetup
from ..core.credentials import format_value
from ..core.reports import PruningRule
from ..errors import ConfigError, require_count, require_duration
from ..resume.stored_rules import DroppedRules
from ..scheduling.pruning import create_pruning_rule
from ..scheduling.retries import RetryPolicy
from ..scheduling.stopping import Limits
from ..search.problem import Problem
from .bus import Observer


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See `Engine` for the fields. `Problem`, `Limits` and `RetryPolicy` validate themselves."""

    objective: Objective
    problem: Problem
    dropped_rules: DroppedRules
    limits: Limits
    seconds: float | None
    workers: int
    backend: str | Backend
    reproducible: bool
    trial_timeout: float | None
    store: Path | None
    version: str | None
    retry_policy: RetryPolicy
    limiter: AbstractAsyncContextManager[Any] | None
    setup: Callable[[], Any] | None
    gpus: Sequence[int | str] | None
    #: The `folder` argument.
    trials_directory: Path | None
    keep: int | None
    prune: bool | PruningRule
    observers: list[str | Observer]
    observer_timeout: float | None

    def __post_init__(self) -> None:
        self._validate_numbers()
        self._validate_objects()
        self.problem.goal.require_single_objective(
            target=self.limits.target, prune=self.prune or None
        )
        if self.prune and self.problem.goal.noisy:
            raise ConfigError(
                f"prune={self.prune!r} cannot be used with noisy=True, since noise would decide "
                "which trials are pruned; remove prune, or pass noisy=False"
            )

    def _validate_numbers(self) -> None:
        for name in ("seconds", "trial_timeout", "observer_timeout"):
            if getattr(self, name) is not None:
                require_duration(name, getattr(self, name))
        if self.workers != -1:
            require_count("workers", self.workers, alternative="-1 for every core")
        if self.keep is not None:
            require_count("keep", self.keep, minimum=0)
        if self.reproducible not in (True, False):
            raise ConfigError(f"reproducible={self.reproducible!r}: expected True or False")
        create_pruning_rule(self.prune)

    def _validate_objects(self) -> None:
        if not callable(self.objective):
            raise ConfigError(
                f"objective={self.objective!r}: expected a function that takes a dict of params"
            )
        if self.setup is not None and not callable(self.setup):
            raise ConfigError(f"setup={self.setup!r}: expected a function that takes no arguments")
        # The result of an `asynccontextmanager` function can be entered only once.
        is_single_use = inspect.isasyncgen(getattr(self.limiter, "gen", None))
        if is_single_use or not isinstance(self.limiter, AbstractAsyncContextManager | None):
            raise ConfigError(
                f"limiter={format_value(self.limiter)}: expected a reusable async context manager, "
                "such as an anyio.Semaphore"
            )
        if not isinstance(self.version, str | None):
            raise ConfigError(f"version={self.version!r}: expected a string")
        for observer in self.observers:
            if isinstance(observer, str):
                registry.find_import_path("observers", observer)
            elif isinstance(observer, type) or not callable(observer):
                raise ConfigError(
                    f"observers contains {observer!r}: expected a function, a callable instance "
                    "or the name of an installed observer"
                )
        if (
            isinstance(self.backend, str)
            and self.backend not in registry.BUILT_IN_PLUGINS["backends"]
        ):
            # Only check that the plugin exists, since importing it may block the event loop.
            registry.find_import_path("backends", self.backend)
            if self.gpus is not None:
                raise self._create_gpus_error()
        else:
            self.create_backend()

    def create_backend(self) -> Backend:
        backend = registry.create_plugin("backends", self.backend)
        if isinstance(backend, type) or not isinstance(backend, Backend):
            raise ConfigError(f"backend={self.backend!r}: expected a name or a Backend instance")
        if self.trial_timeout and not backend.can_interrupt:
            raise ConfigError(
                f"trial_timeout={self.trial_timeout}: backend={self.backend!r} cannot interrupt a "
                "running trial; use backend='process'"
            )
        # A backend that runs `setup` inside the first trial would count it against the timeout.
        if self.setup and self.trial_timeout and not getattr(backend, "sets_up_untimed", False):
            raise ConfigError(
                f"backend={self.backend!r} cannot exclude setup from "
                f"trial_timeout={self.trial_timeout}; remove setup or trial_timeout"
            )
        if self.gpus is None:
            return backend
        if type(backend) is not ProcessBackend:
            raise self._create_gpus_error()
        return ProcessBackend(backend.threads, self.gpus)

    def create_objective(self) -> Objective:
        """Return the objective for one `Backend.open`. It caches the result of `setup`."""
        return ObjectiveWithSetup(self.objective, self.setup) if self.setup else self.objective

    def _create_gpus_error(self) -> ConfigError:
        return ConfigError(
            f"gpus={self.gpus!r} requires the process backend, but backend={self.backend!r}"
        )


def parse_store_path(store: str | os.PathLike[str] | None) -> Path | None:
    if store in ("", ":memory:") or not isinstance(store, str | os.PathLike | None):
        raise ConfigError(f"store={store!r}: expected the path of a file")
    if "://" in str(store):
        raise ConfigError(f"store={store!r}: expected the path of a file, not a URL")
    return None if store is None else Path(store).expanduser()


def parse_trials_directory(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    if not path or not isinstance(path, str | os.PathLike) or os.path.isfile(path):
        raise ConfigError(f"folder={path!r}: expected the path of a directory")
    return Path(path).expanduser().resolve()
