"""An observer that logs events through structlog."""

from dataclasses import asdict, replace
from typing import Any

from ..core.events import Evaluated, Event, Finished, Proposed, Reported, Retried, Started, Switched
from ..core.goal import Goal
from ..core.ranking import Ranking
from ..text import escape_control_characters


class StructLog:
    """An observer that logs each event, with its `kind` as the message and its fields as keys.

    `logger` is a bound structlog logger. The default uses the application's structlog
    configuration. `Proposed`, `Reported` and `Switched` are logged at debug level, failed attempts
    at warning, `Finished` with an error at error, and everything else at info. The last entry also
    has the `estimate` of a noisy run, or the numbers of the trials on the Pareto `front`.
    """

    def __init__(self, logger: Any = None) -> None:
        self._logger = logger
        self._ranking = Ranking(Goal())

    def __call__(self, event: Event) -> None:
        import structlog

        fields: dict[str, Any]
        if isinstance(event, Started):
            self._ranking = Ranking(event.goal, event.trials)
            fields = replace(event, trials=()).to_dict() | {"trials": len(event.trials)}
        else:
            fields = event.to_dict()
        # The application's processors add their own timestamp, and `id` would read as a trial's.
        fields |= {"timestamp": None, "id": None, "event_id": event.id}
        if isinstance(event, Reported) and event.trial.reports:
            fields["step"], fields["score"] = max(event.trial.reports.items())
        elif isinstance(event, Evaluated):
            self._ranking.add(event.trial)
        elif isinstance(event, Finished):
            fields |= _summarize_ranking(self._ranking)
        # The event's fields take precedence, so `Switched.horizon` overrides its trial's horizon.
        fields = fields.pop("trial", {}) | fields
        logger = structlog.get_logger("ina_async") if self._logger is None else self._logger
        fields = {
            name: _escape_value(value) for name, value in fields.items() if value not in (None, {})
        }
        getattr(logger, _get_log_level(event))(fields.pop("kind"), **fields)


def _escape_value(value: Any) -> Any:
    """Escape each line of a string. Renderers may print it raw, but use repr for a container."""
    if not isinstance(value, str):
        return value
    return "\n".join(map(escape_control_characters, value.split("\n")))


def _summarize_ranking(ranking: Ranking) -> dict[str, Any]:
    if ranking.goal.is_multi_objective:
        return {"front": [trial.number for trial in ranking.front]}
    return {"estimate": asdict(ranking.estimate)} if ranking.estimate else {}


def _get_log_level(event: Event) -> str:
    match event:
        case Proposed() | Reported() | Switched():
            return "debug"
        case Retried():
            return "warning"
        case Evaluated(trial) if trial.status.is_failure:
            return "warning"
        case Finished(error=str()):
            return "error"
    return "info"
