"""Remembering which times a file has given, in little room, so as to know them in a new copy."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import pairwise
from operator import itemgetter

Span = tuple[float, float]

KEPT_BREAKS = 16
"""How many of the longest breaks between rows are sure to be remembered."""


class TimesRead:
    """Spans, in order, that hold every time that was added. A time between two spans is new."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = list(spans)

    def __contains__(self, time: float) -> bool:
        """A whole minute stands for any time in it, since a spreadsheet drops the seconds."""
        until = time + 59.999 if time % 60 == 0 else time
        return self._meets(time, until)

    def add(self, time: float) -> None:
        if not self._meets(time, time):
            insort(self.spans, (time, time))
        if len(self.spans) > 2 * KEPT_BREAKS:
            self._join_across_short_breaks()

    def _meets(self, first: float, last: float) -> bool:
        index = bisect_left(self.spans, first, key=itemgetter(1))
        return index < len(self.spans) and self.spans[index][0] <= last

    def _join_across_short_breaks(self) -> None:
        breaks = [(before[1], after[0]) for before, after in pairwise(self.spans)]
        breaks.sort(key=lambda ends: ends[1] - ends[0])  # of equal breaks, the newer are kept
        ends = [end for pair in sorted(breaks[-KEPT_BREAKS:]) for end in pair]
        ends = [self.spans[0][0], *ends, self.spans[-1][1]]
        self.spans = list(zip(ends[::2], ends[1::2], strict=True))
