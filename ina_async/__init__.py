"""An async optimizer for hyperparameters and other black-box functions."""

from .backends.base import Backend, Evaluate, Resizable
from .backends.coroutine import AsyncBackend
from .backends.evaluation import Objective, Task
from .backends.process.backend import ProcessBackend
from .backends.thread import ThreadBackend
from .backends.trial_context import current_trial, log, report
from .concurrency import finish_in_thread
from .core.estimate import Estimate
from .core.events import (
    Evaluated,
    Event,
    Finished,
    Improved,
    Proposed,
    Reported,
    Retried,
    Started,
    Switched,
)
from .core.export import Table, escape_formula
from .core.goal import AtLeast, AtMost, Goal
from .core.outcome import Outcome, Status
from .core.parameters import Choice, Float, Int, Parameter
from .core.ranking import Ranking
from .core.reports import PruningRule
from .core.result import ObserverFailure, Reason, Result, StopCause
from .core.space import Space
from .core.trial import Direction, Horizon, Trial
from .errors import (
    AllTrialsFailed,
    AnotherRun,
    BackendError,
    ConfigError,
    InaError,
    LogError,
    ObserverWarning,
    RetryAfter,
    SearchWarning,
    SpaceError,
    StoreError,
)
from .observers.csv_log import CsvLog
from .observers.mirror import Mirror
from .observers.progress import Progress
from .observers.struct_log import StructLog
from .presets import list_presets, load_preset
from .runtime.ask_and_tell import Search
from .runtime.bus import Observer
from .runtime.engine import Engine
from .runtime.run import Run
from .runtime.streams import stream_events
from .scheduling.pruning import Pruner
from .space_file import load_space, parse_space
from .storage.run_log import load
from .strategies.adaptive import Adaptive
from .strategies.base import Strategy
from .strategies.classic import Classic
from .strategies.guided import Guided
from .strategies.history import History

__version__ = "0.3.0.dev0"

__all__ = [
    "Adaptive",
    "AllTrialsFailed",
    "AnotherRun",
    "AsyncBackend",
    "AtLeast",
    "AtMost",
    "Backend",
    "BackendError",
    "Choice",
    "Classic",
    "ConfigError",
    "CsvLog",
    "Direction",
    "Engine",
    "Estimate",
    "Evaluate",
    "Evaluated",
    "Event",
    "Finished",
    "Float",
    "Goal",
    "Guided",
    "History",
    "Horizon",
    "Improved",
    "InaError",
    "Int",
    "LogError",
    "Mirror",
    "Objective",
    "Observer",
    "ObserverFailure",
    "ObserverWarning",
    "Outcome",
    "Parameter",
    "ProcessBackend",
    "Progress",
    "Proposed",
    "Pruner",
    "PruningRule",
    "Ranking",
    "Reason",
    "Reported",
    "Resizable",
    "Result",
    "Retried",
    "RetryAfter",
    "Run",
    "Search",
    "SearchWarning",
    "Space",
    "SpaceError",
    "Started",
    "Status",
    "StopCause",
    "StoreError",
    "Strategy",
    "StructLog",
    "Switched",
    "Table",
    "Task",
    "ThreadBackend",
    "Trial",
    "current_trial",
    "escape_formula",
    "finish_in_thread",
    "list_presets",
    "load",
    "load_preset",
    "load_space",
    "log",
    "parse_space",
    "report",
    "stream_events",
]
