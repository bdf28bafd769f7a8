"""How many steps a run takes, and how far along its schedule each one is.

A schedule is cut into legs. In a timed run, each leg's step count is settled as it begins, from the
speed so far, so the schedule completes on time even if the machine slows down. Those counts are the
run's `pace`; given again, they repeat it exactly.
"""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from taxoseg.config import LEGS

# Two short legs measure the speed, and short ones at the end land on the deadline.
_EDGES = (0, 0.001, 0.01, *np.linspace(0.05, 0.95, LEGS - 5).tolist(), 0.98, 0.995, 1)


class Clock:
    def __init__(self, steps: int | None, pace: Sequence[int] | None = None, deadline: float | None = None) -> None:
        self.total = steps or 0
        """The number of steps, or the latest estimate of it."""
        self.pace: list[int] = []
        self._given, self._deadline = pace, deadline

    def legs(self) -> Iterator[Sequence[float]]:
        """For each leg, the progress at each of its steps. The caller finishes a leg before asking for more."""
        if self._deadline is None and self._given is None:
            every = (np.arange(self.total) + 0.5) / self.total
            yield from (leg.tolist() for leg in np.array_split(every, min(self.total, max(20, self.total // 200))))
            return
        seconds = None
        for i, (start, end) in enumerate(itertools.pairwise(_EDGES)):
            count = self._given[i] if self._given is not None else self._fit(start, end, seconds)
            self.pace.append(count)
            if count:
                began = time.monotonic()
                yield (start + (end - start) * (np.arange(count) + 0.5) / count).tolist()
                seconds = (time.monotonic() - began) / count
        self.total = sum(self.pace)

    def _fit(self, start: float, end: float, seconds: float | None) -> int:
        assert self._deadline is not None
        if seconds is None:
            self.total = 1
            return 1
        affordable = max(self._deadline - time.monotonic(), 0) / seconds
        self.total = sum(self.pace) + int(affordable)
        share = affordable * (end - start) / (1 - start)
        return min(max(round(share), start < _EDGES[2]), int(affordable))
