"""The rounds of a whole network in one process, with calls in place of messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np

from fedsense.allocator import keep_freed_blocks
from fedsense.arrays import Flags, Floats
from fedsense.cores import CELLS_FOR_ONE_CORE, on_every_core
from fedsense.readings.stations import Station
from fedsense.recovery.regions import partition
from fedsense.recovery.solver import Estimate, M, Observed, Solver
from fedsense.recovery.solvers import SOLVERS
from fedsense.timeline.window import Window


@dataclass(frozen=True)
class Recovery:
    """Arrays are (sensors, slots). `rounds` is the most that any region took."""

    owner: Estimate
    suspects: Flags
    rounds: int
    models: list[Any]
    """The finished model of each region."""
    _solver: Solver[Any]
    _rows: list[list[int]]
    _values: Floats
    _noise_scale: float | Floats

    @cached_property
    def operator(self) -> Estimate:
        """Worked out when first asked for, since filling a file has no use for it."""
        view, observed = (
            np.empty((3, *self._values.shape)),
            _observed(self._values, self._noise_scale),
        )
        for rows, model in zip(self._rows, self.models, strict=True):
            own = Observed(observed.values[rows], observed.noise_scales[rows])
            view[:, rows] = self._solver.operator_view(model, own)[0]
        return Estimate(*view)


def recover(
    readings: Floats,
    stations: Sequence[Station],
    window: Window,
    *,
    solver: str | Solver[Any] = "auto",
    nonnegative: bool,
    values: Floats | None = None,
    noise_scale: float | Floats = 0.0,
    previous: Sequence[Any] | None = None,
) -> Recovery:
    """Recover `readings` (sensors, slots), which have NaN in gaps and a row for each station.

    The federation sees `values`, the readings with Laplace noise of `noise_scale`, if given.
    That is one scale for all, or one for each sensor.
    The `previous` models of the same stations, if any, save most of the rounds.
    """
    method = SOLVERS[solver] if isinstance(solver, str) else solver
    values = readings if values is None else values
    scales = _observed(values, noise_scale).noise_scales
    row_of = {station.sensor: row for row, station in enumerate(stations)}
    regions = partition(stations)
    members = [[row_of[station.sensor] for station in region] for region in regions]
    starts = previous or [None] * len(regions)
    work = (
        (
            method,
            method.start(region, window, nonnegative=nonnegative, previous=start),
            readings[rows],
            Observed(values[rows], scales[rows]),
        )
        for region, rows, start in zip(regions, members, starts, strict=True)
    )
    large = len(regions) > 1 and readings.size > CELLS_FOR_ONE_CORE
    owner, suspects = np.empty((3, *readings.shape)), np.zeros(readings.shape, bool)
    models, rounds = [], 0
    solved = on_every_core(_region, work, len(regions)) if large else starmap(_region, work)
    for rows, (model, taken, *views) in zip(members, solved, strict=True):
        owner[:, rows], suspects[rows] = views
        models.append(model)
        rounds = max(rounds, taken)
    return Recovery(
        Estimate(*owner), suspects, rounds, models, method, members, values, noise_scale
    )


def _observed(values: Floats, noise_scale: float | Floats) -> Observed:
    return Observed(values, np.where(np.isnan(values), 0.0, np.reshape(noise_scale, (-1, 1))))


def _region(
    solver: Solver[M], model: M, readings: Floats, observed: Observed
) -> tuple[M, int, Floats, Flags]:
    """The finished model, its rounds, the owners' views and their suspect readings."""
    keep_freed_blocks(31 * 2**20)
    model, rounds = run_rounds(solver, model, observed)
    owner, suspects = np.empty((3, *readings.shape)), np.empty(readings.shape, bool)
    for row, station in enumerate(model.stations):
        field = solver.field(model, station.sensor)
        owner[:, row], suspects[row] = solver.owner_view(field, readings[row])
    return model, rounds, owner, suspects


def run_rounds(solver: Solver[M], model: M, observed: Observed) -> tuple[M, int]:
    """The finished model and the rounds it took, from what was `observed` at its stations."""
    rounds = 0
    while not model.finished:
        shared, rows = solver.tasks(model, observed)
        fits = {
            station.sensor: solver.sensor_step(shared, rows[station.sensor], observed.row(row))
            for row, station in enumerate(model.stations)
            if station.sensor in rows
        }
        model = solver.server_step(model, observed, fits)
        rounds += 1
    return model, rounds
