"""A region's part of the store, in the region's own slots. Write inside `database.transaction`.

If all of a region's sensors publish means of several slots, the region is solved at that longer
step, and each of its slots stands for `stride` of the signal's.
"""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from aggregator.recovery.registry import RegisteredSensor, Registry
from aggregator.recovery.schedule import FIT_WINDOW, LONGEST_HISTORY
from aggregator.settings import SignalSettings
from aggregator.store import adjustments, forecasts, health, observations, series
from fedsense.arrays import Flags, Floats, Integers
from fedsense.errors import ProtocolError
from fedsense.protocol import codec
from fedsense.protocol.recovery import ModelSlots, Span
from fedsense.readings.kinds import to_plain
from fedsense.readings.stations import Station
from fedsense.recovery.by_kind import solver_for
from fedsense.recovery.observations import on_grid
from fedsense.recovery.solver import Estimate, Observed
from fedsense.storage.database import transaction
from fedsense.timeline.window import Window

_MOST_CELLS = 2_000_000  # sensors times the signal's slots, in one window of history


class Snapshot(NamedTuple):
    """A window's observations at one moment: adjusted for the solver, and as they arrived."""

    sensors: Sequence[RegisteredSensor]
    grid: ModelSlots
    window: Window
    observed: Observed
    times: Integers
    """The starts of the signal's slots. The arrays below are (sensors, times)."""
    arrived: Floats
    adjusted: Floats
    noisy: Flags

    @property
    def slots(self) -> range:
        return range(self.window.start, self.window.stop)

    @property
    def stations(self) -> list[Station]:
        return [sensor.entry.station for sensor in self.sensors]

    @property
    def counts(self) -> dict[str, int]:
        """How many values each sensor has."""
        counts = (~np.isnan(self.observed.values)).sum(axis=1).tolist()
        return {sensor.name: count for sensor, count in zip(self.sensors, counts, strict=True)}

    @property
    def reported(self) -> range:
        """From the first slot in which any sensor has a value to the last."""
        at = self.window.start + np.flatnonzero(~np.isnan(self.observed.values).all(axis=0))
        return range(at[0], at[-1] + 1) if at.size else range(0)

    @property
    def unadjusted_owners(self) -> dict[str, str]:
        """The device of each sensor whose values here are still those that the device has."""
        same = ((self.arrived == self.adjusted) | np.isnan(self.arrived)).all(axis=1)
        return {s.name: s.entry.device for s, kept in zip(self.sensors, same, strict=True) if kept}


class _StoredFit(Struct):
    method: str
    model: bytes
    learnt: dict[str, int]


class RegionStore:
    def __init__(
        self,
        db: sqlite3.Connection,
        registry: Registry,
        signal: SignalSettings,
        number: int,
        sensors: Sequence[RegisteredSensor],
    ) -> None:
        self.signal, self.sensors, self.name = signal, sensors, f"{signal.name}/{number}"
        self.solver = solver_for(signal.solver, signal.kind_in_force)
        self.stride = math.gcd(*(sensor.entry.period or 0 for sensor in sensors)) or 1
        self.step = signal.step * self.stride
        self.number = number
        self._db, self._registry, self._key = db, registry, (signal.name, number)
        self._method = f"{signal.solver} {signal.kind_in_force} {self.step}"

    @property
    def longest_window(self) -> int:
        """The most slots of history that may be computed at once."""
        fitting = max(FIT_WINDOW, _MOST_CELLS // (len(self.sensors) * self.stride))
        return min(fitting, LONGEST_HISTORY)

    def writing(self) -> AbstractContextManager[None]:
        return transaction(self._db)

    def read(self, slots: range) -> Snapshot:
        signal, kind = self.signal, self.signal.kind_in_force
        grid = ModelSlots(signal.name, signal.solver, kind, slots.start, len(slots), self.stride)
        times = self._times(slots)
        arrived, adjusted, noisy, observed = self._observations(signal, self.sensors, times)
        if kind == "total":  # a silent meter carries on from its stored value
            for row in np.flatnonzero(np.isnan(observed.values[:, 0])).tolist():
                observed.values[row, 0] = series.value(self._db, self.sensors[row].id, times[0])
        window = Window(slots.start, len(slots), self.step.seconds)
        return Snapshot(self.sensors, grid, window, observed, times, arrived, adjusted, noisy)

    @property
    def has_other_signals(self) -> bool:
        return any(self._namesakes())

    def other_signals(self, slots: range) -> dict[str, Floats]:
        """What the same stations published of other signals, as plain series (sensors, slots)."""
        found: dict[str, Floats] = {}
        for signal, rows in self._namesakes():
            values = np.full((len(self.sensors), len(slots)), np.nan)
            *_, observed = self._observations(signal, list(rows.values()), self._times(slots))
            values[list(rows)] = observed.values
            parts = to_plain(signal.kind_in_force, values).parts
            found |= {f"{signal.name} {number}": part for number, part in enumerate(parts)}
        return {name: part for name, part in found.items() if not np.isnan(part).all()}

    def _namesakes(self) -> Iterator[tuple[SignalSettings, dict[int, RegisteredSensor]]]:
        """Each other signal of this step, and by row, this shard's sensors of the same names."""
        for name, signal in self._registry.signals.items():
            if name != self.signal.name and signal.step == self.signal.step:
                theirs = (self._registry.sensors[name].get(each.name) for each in self.sensors)
                if rows := {row: s for row, s in enumerate(theirs) if s is not None and s.own}:
                    yield signal, rows

    def series(self, slots: range) -> tuple[Floats, Flags]:
        """The stored estimate (3, sensors, slots), and where it rests on a sound reading."""
        times = np.array([self.step.start(slot) for slot in slots], int)
        return series.read(self._db, [sensor.id for sensor in self.sensors], times)

    def write_forecast(self, first: int, estimate: Estimate) -> None:
        forecasts.write(
            self._db, [sensor.id for sensor in self.sensors], self.step, first, estimate
        )

    def _times(self, slots: range) -> Integers:
        own = range(slots.start * self.stride, slots.stop * self.stride)
        return np.array([self.signal.step.start(slot) for slot in own])

    def _observations(
        self, signal: SignalSettings, sensors: Sequence[RegisteredSensor], times: Integers
    ) -> tuple[Floats, Floats, Flags, Observed]:
        """The values as they arrived and as adjusted, which are noisy, and them on the grid."""
        arrived, scales, shares = observations.read(self._db, [s.id for s in sensors], times)
        adjusted, noisy = arrived.copy(), scales > 0
        if in_force := adjustments.history(self._db, "signal = ? AND applied", signal.name):
            for row, sensor in enumerate(sensors):
                own = [adjustment for adjustment in in_force if adjustment.sensor == sensor.name]
                adjusted[row], scales[row] = adjustments.apply(
                    own, times, arrived[row], scales[row]
                )
        return arrived, adjusted, noisy, on_grid(adjusted, scales, shares, self.stride)

    def write(
        self, of: Snapshot, view: tuple[Estimate, Flags], slots: range, settled: int, *, live: bool
    ) -> None:
        """Store the `slots` of a snapshot's `view`. Those before the slot `settled` are final."""
        suspect = np.repeat(view[1], self.stride, axis=1) | np.isnan(of.adjusted)
        estimate = np.repeat(view[0], self.stride, axis=2)
        estimate = np.where(suspect | of.noisy, estimate, of.adjusted)
        ids, fine = [sensor.id for sensor in of.sensors], np.array(of.grid.signal_slots)
        since = np.array([-math.inf if s.since is None else s.since for s in of.sensors])
        wanted = (fine >= since[:, None]) & (fine >= slots.start * self.stride)
        wanted &= (fine < slots.stop * self.stride) & ~np.isnan(estimate[0])
        block = series.Block(ids, of.times, Estimate(*estimate), of.arrived, of.noisy, suspect)
        series.write(self._db, block, wanted, self.step.start(settled), live=live)

    def finalise(self, settled: int) -> None:
        series.finalise(self._db, [s.id for s in self.sensors], self.step.start(settled))

    def tracked(self) -> int | None:
        """The slot after the newest that has a value."""
        latest = series.latest(self._db, [sensor.id for sensor in self.sensors])
        return None if latest is None else self.step.slot(latest) + 1

    def extents(self) -> dict[RegisteredSensor, tuple[int, int]]:
        """The first and last slots of each sensor that has observations."""
        found = {sensor: observations.extent(self._db, sensor.id) for sensor in self.sensors}
        return {s: (self.step.slot(e[0]), self.step.slot(e[1])) for s, e in found.items() if e}

    def pending(self) -> set[Span]:
        query = "SELECT first, stop FROM pending WHERE sensor = ?"
        spans = {span for sensor in self.sensors for span in self._db.execute(query, (sensor.id,))}
        return {(self.step.slot(first), self.step.slot(stop - 1) + 1) for first, stop in spans}

    def add_pending(self, spans: Iterable[Span]) -> None:
        """Note them against every sensor, so that they stay pending if the region is split."""
        times = [(self.step.start(first), self.step.start(stop)) for first, stop in spans]
        rows = [(sensor.id, *span) for sensor in self.sensors for span in times]
        self._db.executemany("INSERT INTO pending VALUES (?, ?, ?)", rows)

    def set_pending(self, spans: Iterable[Span]) -> None:
        ids = [(sensor.id,) for sensor in self.sensors]
        self._db.executemany("DELETE FROM pending WHERE sensor = ?", ids)
        self.add_pending(spans)

    def last_health(self) -> health.RegionHealth | None:
        return health.of_region(self._db, *self._key)

    def fit(self) -> tuple[Any, dict[str, int]]:
        """The live model, or None if it has to be learnt afresh, and the values that it saw."""
        query = "SELECT fit FROM fits WHERE (signal, region) = (?, ?)"
        for (blob,) in self._db.execute(query, self._key):
            with suppress(ProtocolError):  # it is another version's
                stored = codec.decode(blob, _StoredFit)
                if stored.method == self._method:
                    return codec.decode(stored.model, self.solver.model_type), stored.learnt
        return None, {}

    def keep_fit(self, model: Any, learnt: dict[str, int]) -> None:
        stored = _StoredFit(self._method, codec.encode(model), learnt)
        self._db.execute("REPLACE INTO fits VALUES (?, ?, ?)", (*self._key, codec.encode(stored)))

    def forget_fit(self) -> None:
        self._db.execute("DELETE FROM fits WHERE (signal, region) = (?, ?)", self._key)
