"""Which slots a region computes next, and with what model. All numbers are the region's slots."""

from collections import Counter
from collections.abc import Collection, Mapping
from enum import Enum
from typing import NamedTuple

from fedsense.protocol.recovery import Span

FIT_WINDOW = 720
"""The slots that the live model is learnt from: a month of hours."""
REFIT = 240
"""The most slots between fits."""
CONTEXT = 5
"""Slots that a window includes beyond those it is for."""
LONGEST_HISTORY = 8_800
"""A year of hours is learnt as one window."""
_LONGEST_CATCH_UP = 96  # slots; more than these are left pending, so that the newest come first
_NEWCOMER_GROWTH = 4


class Purpose(Enum):
    TRACK = "tracking"
    """The newest slots, with the live model as it is."""
    FIT = "learning from"
    """Learns the live model afresh, and revises the slots since the fit before."""
    REPAIR = "revising"
    """Recent slots whose readings came late, with the live model."""
    HISTORY = "filling in"
    """Older slots, with a model of their own."""


class Work(NamedTuple):
    """A model of the slots `window`, of which the slots `stored` are kept."""

    purpose: Purpose
    window: range
    stored: range


class RegionSchedule:
    def __init__(self, lag: int, tracked: int, longest_history: int = LONGEST_HISTORY) -> None:
        self.lag, self._longest_history = lag, longest_history
        self.tracked = tracked
        """The first slot that has no value yet."""
        self.origin: int | None = None
        """The first slot in which any sensor reported."""
        self.pending: list[Span] = []
        """Final slots that are to be computed again, in order."""
        self.stale = False
        """Whether the provisional slots are."""
        self.fitted: range | None = None
        """The window of the live model, if there is one."""
        self.outdated = False
        """Whether values that it was learnt from have been adjusted since."""
        self.learnt: Mapping[str, int] = {}
        """How many values of each sensor that model saw."""
        self.unlearnt: Counter[str] = Counter()
        """How many recent ones have come since."""
        self._grown: bool | None = None

    @property
    def settled(self) -> int:
        """The slots before this one are final."""
        return self.tracked - self.lag

    def arrived(self, sensor: str, slots: Collection[int], series_from: int) -> Span | None:
        """Note a sensor's new values, and return the final slots that they make pending.

        Its series now reaches back to `series_from`, if that is before the first of them.
        """
        first, stop = min(slots), max(slots) + 1
        if recent := sum(slot >= self.tracked - FIT_WINDOW for slot in slots):
            self.unlearnt[sensor] += recent
        self._grown = None
        self.stale |= first < self.tracked and stop + self.lag > self.settled
        late = first < self.settled
        if self.origin is None or first < self.origin:
            began, self.origin = self.settled if self.origin is None else self.origin, first
            stop = max(stop, began)
            self.stale |= began > self.settled  # the series has yet to hold all provisional slots
        if not late and series_from >= first:
            return None
        # A value bears on the slots around it, as far as the lag allows for.
        return self.postpone(max(min(first - self.lag, series_from), self.origin), stop + self.lag)

    def fitted_to(self, window: range, learnt: Mapping[str, int]) -> None:
        self.fitted, self.learnt, self._grown = window, learnt, None

    def postpone(self, first: int, stop: int) -> Span | None:
        """Make pending those of these slots that are final, and return them."""
        if (stop := min(stop, self.settled)) <= first:
            return None
        self.add_pending(first, stop)
        return first, stop

    def add_pending(self, first: int, stop: int) -> None:
        """Spans near each other are joined, to be computed together."""
        joined: list[Span] = []
        for span in sorted([*self.pending, (first, stop)]):
            if joined and span[0] - joined[-1][1] <= _LONGEST_CATCH_UP:
                joined[-1] = joined[-1][0], max(joined[-1][1], span[1])
            else:
                joined.append(span)
        self.pending = joined

    def cover(self, slots: range) -> None:
        """Take `slots`, which reach up to the provisional ones, off the pending list."""
        self.pending = [(a, min(b, slots.start)) for a, b in self.pending if a < slots.start]

    def track(self, closed: int) -> Work | None:
        """Take the slots before `closed` as done, and return the work that makes them so."""
        first, self.tracked, self.stale = self.settled, closed, False
        if self.origin is None:
            return None
        if self.fitted is None or self.settled - first > _LONGEST_CATCH_UP:
            self.postpone(max(first, self.origin), self.settled)
            first = self.settled
        if self.fitted is None or first >= closed:
            return None
        stored = range(max(first, self.origin), closed)
        return Work(Purpose.TRACK, range(first - CONTEXT, closed), stored)

    @property
    def due(self) -> bool:
        """Whether `background` has work to give."""
        return self.origin is not None and (bool(self.pending) or self._fit_is_due())

    def background(self) -> Work:
        """A fit, or else the newest pending slots, which are taken off the list."""
        origin = min(self.origin or 0, self.tracked - 1)
        if self._fit_is_due():
            self.unlearnt, self._grown = Counter(), None
            window = range(max(self.tracked - FIT_WINDOW, origin), self.tracked)
            stored = range(max(window.start, self.settled - REFIT), self.settled)
            return Work(Purpose.FIT, window, stored)
        first, stop = self.pending.pop()
        if self.fitted is not None and first >= self.fitted.start and stop - first <= FIT_WINDOW:
            purpose, margin = Purpose.REPAIR, 2 * CONTEXT
        else:
            parts = -(-(stop - first) // self._longest_history)
            if parts > 1:
                self.pending.append((first, first := stop - (stop - first) // parts))
            purpose, margin = Purpose.HISTORY, max(CONTEXT, (FIT_WINDOW - (stop - first)) // 2)
        start = min(first, max(first - margin, origin))
        return Work(purpose, range(start, min(stop + margin, self.tracked)), range(first, stop))

    def _fit_is_due(self) -> bool:
        if self.outdated or self.fitted is None or not self.unlearnt:
            return self.outdated or bool(self.unlearnt)
        if self._grown is None:  # kept, since this is asked of every region at every turn
            self._grown = self._has_grown()
        return self._grown or self.tracked - self.fitted.stop >= REFIT

    def _has_grown(self) -> bool:
        """Whether the values have grown by half since the fit, or a newcomer's fourfold."""
        return 2 * self.unlearnt.total() >= sum(self.learnt.values()) or any(
            count >= _NEWCOMER_GROWTH * max(self.learnt.get(sensor, 0), 1)
            for sensor, count in self.unlearnt.items()
        )
