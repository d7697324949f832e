"""The Interleaved Neighborhood Algorithm's state machine.

Each result determines the horizon of one later trial, from its own horizon and whether it strictly
improved on the best. A failure is not an improvement. The horizons are consumed in FIFO order.
"""

from collections import deque

from ..core.trial import Horizon

NEXT_HORIZON = {
    (Horizon.INITIAL, True): Horizon.LOCAL,
    (Horizon.INITIAL, False): Horizon.LOCAL,
    (Horizon.LOCAL, True): Horizon.LOCAL,
    (Horizon.LOCAL, False): Horizon.GLOBAL,
    (Horizon.GLOBAL, True): Horizon.LOCAL,
    (Horizon.GLOBAL, False): Horizon.LOCAL,
}


def find_switch(horizon: Horizon, improved: bool) -> Horizon | None:
    """Return the horizon that follows a result, if that is a switch."""
    next_horizon = NEXT_HORIZON[horizon, improved]
    return None if horizon in (Horizon.INITIAL, next_horizon) else next_horizon


class HorizonQueue:
    """The queue of horizons for the next trials."""

    def __init__(self) -> None:
        self._queue: deque[Horizon] = deque()
        self._fallback = Horizon.INITIAL

    @property
    def next_horizon(self) -> Horizon:
        """The horizon of the next trial, unless that trial is in the initial design."""
        return self._queue[0] if self._queue else self._fallback

    def consume_horizon(self) -> None:
        """Consume one horizon. Called for the initial design too, to keep the queue short."""
        if self._queue:
            self._queue.popleft()

    def record_result(self, horizon: Horizon, improved: bool) -> None:
        """Enqueue the horizon that follows a result."""
        self._queue.append(NEXT_HORIZON[horizon, improved])
        # The queue runs empty when the number of pending trials grows.
        self._fallback = Horizon.GLOBAL
