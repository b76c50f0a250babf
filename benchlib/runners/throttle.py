"""A pause that every agent of a run observes, whichever process it is in."""

import random
import time
from pathlib import Path

from filelock import FileLock

from benchlib.system.files import write_atomically

# Agents go on over this fraction of the pause, so that they do not all meet the limit again at once.
_SPREAD, _MAX_SPREAD_S = 0.2, 5.0


class Throttle:
    """`folder` is the run's `scratch`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "paused-until"

    def pause(self, seconds: float) -> None:
        """Hold every agent back for this long from now, unless a longer pause is under way."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._file.with_suffix(".lock")):
            if seconds > self.remaining():
                write_atomically(self._file, repr(time.time() + seconds))

    def remaining(self) -> float:
        try:
            return max(0.0, float(self._file.read_text()) - time.time())
        except (OSError, ValueError):
            return 0.0

    def next_wait(self) -> float:
        """How long one agent is to wait before it looks again; 0 if no pause is under way."""
        seconds = self.remaining()
        return seconds + random.uniform(0, min(seconds * _SPREAD, _MAX_SPREAD_S))
