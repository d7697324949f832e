"""Measures durations without the time for which this process was suspended.

The monotonic clock keeps running during Ctrl-Z, SIGSTOP and a paused container or batch job. So a
thread reads the clock regularly, and a long gap in which the process used no CPU is a suspension.
"""

import functools
import os
import threading
import time

TICK_INTERVAL_SECONDS = 0.05
#: A suspension counts as this long, and a shorter gap is not a suspension.
MAX_IDLE_GAP_SECONDS = 0.25
#: If the process used more CPU than this fraction of a gap, it was running code that holds the GIL.
MAX_SUSPENDED_CPU_FRACTION = 0.1


class Stopwatch:
    """Starts on creation. With `excludes_suspension`, it uses a thread until `stop` is called."""

    def __init__(self, excludes_suspension: bool) -> None:
        self._clock = _get_clock(os.getpid()) if excludes_suspension else None
        self._read_time = self._clock.read_time if self._clock else time.perf_counter
        if self._clock:
            self._clock.add_user()
        self._start_time = self._read_time()

    @property
    def seconds(self) -> float:
        return self._read_time() - self._start_time

    def stop(self) -> float:
        """Release the thread, and return the elapsed seconds."""
        seconds = self.seconds
        if self._clock:
            self._clock.remove_user()
        return seconds


class _RunningTimeClock:
    """A clock that stops during a suspension. It is accurate only while it has users."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._time = 0.0
        self._last_reading = time.perf_counter(), time.process_time()
        self._user_count = 0

    def read_time(self) -> float:
        with self._lock:
            last_time, last_cpu_time = self._last_reading
            now, cpu_time = self._last_reading = time.perf_counter(), time.process_time()
            gap = now - last_time
            was_idle = cpu_time - last_cpu_time < MAX_SUSPENDED_CPU_FRACTION * gap
            self._time += min(gap, MAX_IDLE_GAP_SECONDS) if was_idle else gap
            return self._time

    def add_user(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stop_event = threading.Event()
                self._thread = threading.Thread(
                    target=self._poll_clock, args=[self._stop_event], name="ina-clock", daemon=True
                )
                self._thread.start()
            self._user_count += 1

    def remove_user(self) -> None:
        with self._lock:
            self._user_count -= 1
            if self._user_count:
                return
            self._stop_event.set()
            thread = self._thread
        thread.join()

    def _poll_clock(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(TICK_INTERVAL_SECONDS):
            self.read_time()


@functools.cache
def _get_clock(pid: int) -> _RunningTimeClock:
    """Return the clock of process `pid`. A forked child lacks the thread of its parent's clock."""
    return _RunningTimeClock()
