"""Cutting a large matrix of readings into tiles, which are filled apart from one another.

A tile is one region over one span of time. That bounds the memory of a fit, and gives every core
work.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Integers
from fedsense.cores import CELLS_FOR_ONE_CORE
from fedsense.recovery.regions import LARGEST_REGION, partition
from fedsense.tables.readings import Readings
from fedsense.timeline.window import Window

# The work on a cell grows with the size of its region. On held-back readings of china-pm25,
# regions of 24 to 36 sensors also erred 1% less than those of 50.
_REGION = 30
_MANY_CELLS = 3_000_000  # past this, even a network that could stay whole is cut into regions
_TILE_CELLS = 600_000  # a fit of so many takes about 500 MB
_SHORTEST_SPAN = 9_000  # slots, so that a year of hours stays whole
_MARGIN = 200  # slots on either side of a span, by which a residual has long faded
_LOAN = 1_000  # slots from another span, which is enough to learn a sensor's factor from
_DAY = 86_400


class Tile(NamedTuple):
    """Some `rows` over one `span` of slots. A fit sees `columns`, where `own` is the span."""

    rows: list[int]
    span: slice
    columns: Integers
    own: slice

    def of(self, readings: Readings) -> Readings:
        grid = readings.grid
        start = grid.window.start + self.span.start - self.own.start
        window = Window(start, len(self.columns), grid.window.step_seconds)
        values, times = (
            grid.values[np.ix_(np.array(self.rows), self.columns)],
            grid.times[self.columns],
        )
        return readings._replace(
            stations=[readings.stations[row] for row in self.rows],
            grid=grid._replace(values=values, times=times, window=window),
        )


def cut(wanted: Sequence[Readings]) -> list[Tile]:
    """Tiles that cover the `wanted` quantities, or none if those are best filled whole."""
    stations, grid = wanted[0].stations, wanted[0].grid
    if grid.values.size <= CELLS_FOR_ONE_CORE:
        return []
    largest = _REGION if grid.values.size > _MANY_CELLS else LARGEST_REGION
    regions = partition(stations, _REGION, largest=largest)
    row_of, tiles = {station: row for row, station in enumerate(stations)}, []
    slots, per_day = grid.window.slots, max(1, round(_DAY / grid.window.step_seconds))
    for region in regions:
        rows = [row_of[station] for station in region]
        count = -(-slots // max(_SHORTEST_SPAN, _TILE_CELLS // len(rows)))
        # A running total is anchored at the readings on both sides of a gap, however long it is.
        if any(readings.kind == "total" for readings in wanted):
            count = 1
        known = np.vstack([np.isfinite(readings.grid.values[rows]) for readings in wanted])
        for first, stop in pairwise(np.linspace(0, slots, count + 1, dtype=int).tolist()):
            near = np.arange(max(first - _MARGIN, 0), min(stop + _MARGIN, slots))
            columns = np.concatenate([_loans(known, near, per_day), near])
            at = len(columns) - len(near) + first - int(near[0])
            tiles.append(Tile(rows, slice(first, stop), columns, slice(at, at + stop - first)))
    return tiles if len(tiles) > 1 else []


def _loans(known: Flags, near: Integers, per_day: int) -> Integers:
    """Slots to put before `near`, in which the series that it hardly shows have readings.

    Without them, a sensor that was installed late would be known to earlier spans by its position
    alone. Each loan is whole days that keep their time of day. One that overruns an end of the
    table goes on from the other.
    """
    if len(near) == known.shape[1]:
        return near[:0]
    day = per_day if per_day <= _LOAN * 2 else 1
    length = -(-_LOAN // day) * day
    starts = np.arange(-(-near[0] % day), known.shape[1], length)
    counts = np.add.reduceat(known, np.maximum(starts, 0), axis=1, dtype=int)
    enough = counts.max(axis=1) / 4
    lacking = known[:, near[0] : near[-1] + 1].sum(axis=1) < enough
    loans = [near[:0]]
    while lacking.any():
        helped = counts >= enough[:, None]
        best = np.lexsort((np.abs(starts - near.mean()), -helped[lacking].sum(axis=0)))[0]
        loans.append((starts[best] + np.arange(length)) % known.shape[1])
        lacking &= ~helped[:, best]
    return np.concatenate(loans)
