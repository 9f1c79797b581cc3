"""A live sensor's sums of an amount, such as rain, in slots that lack some of its readings."""

import math
import sqlite3
from collections.abc import Iterable

import numpy as np

from edge_agent.recovery import schema
from fedsense.readings import regularity
from fedsense.timeline.slots import Step

_FEWEST_TIMES = 24  # to judge the spacing by. Until then, the last run's spacing holds
_MOST_TIMES = 300  # two days of a ten-minute logger, so that a new interval is soon followed
_JITTER = 0.05  # of a slot's readings, which may be missed or pushed into the next slot


class Coverage:
    """Learns a sensor's spacing from the times of its readings alone, and never from their values.

    `notice` writes, inside the caller's transaction.
    """

    def __init__(self, db: sqlite3.Connection, series: int, step: Step) -> None:
        self._db, self._fact, self._step = db, f"spacing {series}", step
        self._spacing = float(schema.recall(db, self._fact) or math.inf)
        self._times = np.zeros(0)

    def notice(self, times: Iterable[float]) -> None:
        known = np.union1d(self._times, list(times))
        self._times = known[-_MOST_TIMES:]
        if len(known) >= _FEWEST_TIMES:
            spacing = round(regularity.spacing(known) or math.inf, 1)
            if spacing != self._spacing:
                self._spacing = spacing
                schema.remember(self._db, self._fact, str(spacing))

    def share(self, readings: int) -> float:
        """Of the regular readings, in a slot that has so many. It is 1 if they aren't regular."""
        due = self._step.seconds / self._spacing
        fewest = math.floor(
            due + _JITTER
        )  # a spacing that doesn't divide the step gives two counts
        return 1.0 if readings >= fewest * (1 - _JITTER) else readings / due
