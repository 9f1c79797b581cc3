"""A device's share of the mathematics: its factor step, and its owner's view."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_agent.recovery.sensor import Sensor
from fedsense.arrays import Floats
from fedsense.errors import ProtocolError
from fedsense.protocol import codec
from fedsense.protocol.recovery import LONGEST_WINDOW, Fields, ModelSlots, Tasks
from fedsense.readings.kinds import to_plain
from fedsense.recovery.by_kind import solver_for
from fedsense.recovery.observations import checksum, on_grid
from fedsense.recovery.solver import Estimate, Solver
from fedsense.recovery.solvers import SOLVERS
from fedsense.timeline.slots import moment
from fedsense.timeline.window import Window

log = logging.getLogger(__name__)

_LONG_FIELD = 360  # slots
_DAY = 86_400


def factor_step(sensor: Sensor, tasks: Tasks) -> bytes | None:
    """The sensor's fit, from its privatised values alone, if they are those that the store has."""
    solver, slots = _solver(tasks.grid), tasks.grid.signal_slots
    row, expected = tasks.rows[sensor.profile.id]
    values, noise_scales, shares = sensor.journal.values(slots.start, slots.stop)
    withheld = noise_scales * shares < sensor.least_noise
    values[withheld] = noise_scales[withheld] = np.nan
    own = on_grid(values, noise_scales, shares, tasks.grid.stride)
    if checksum(own) != expected:
        return None
    shared: Any = codec.decode(tasks.shared, solver.shared_type)
    parsed: Any = codec.decode(row, solver.row_type)
    try:
        return codec.encode(solver.sensor_step(shared, parsed, own))
    except (ValueError, LookupError, ArithmeticError) as error:
        raise ProtocolError("malformed", "the task's parts do not fit together") from error


class OwnersView:
    """Corrects a sensor's fields by its raw readings. Nothing here may affect any message."""

    def __init__(self, sensor: Sensor, others: Sequence[Sensor]) -> None:
        """`others` measure other signals at the same station, and at the same step."""
        self._sensor, self._others = sensor, others
        self._correction: Any = None
        self._quiet_until = -math.inf

    def take(self, fields: Fields) -> None:
        """Store the view. Call it inside `database.transaction`."""
        sensor, solver, window = self._sensor, _solver(fields.grid), fields.grid.signal_slots
        field: Any = codec.decode(fields.fields[sensor.profile.id], solver.field_type)
        spans = range(*fields.slots), window, sensor.kept
        if not (slots := range(max(s.start for s in spans), min(s.stop for s in spans))):
            return
        sensor.journal.mark_viewed(slots)
        readings = sensor.journal.readings(window.start, window.stop)
        wanted = np.subtract(slots, window.start)
        try:
            view, suspect = solver.owner_view(field, readings)
            if self._others and fields.grid.kind in ("level", "decibels"):
                sound = np.where(suspect, np.nan, readings)
                corrected = self._drawn_on_others(solver, field, sound, np.array(view), window)
                view = Estimate(*np.where(np.isnan(readings), corrected, view))
            view, suspect = Estimate(*(part[wanted] for part in view)), suspect[wanted]
        except Exception as error:  # a field could be built to fail on some readings and not others
            name = type(error).__name__
            log.warning("A field gave %s no series of its own (%s).", sensor.profile.id, name)
            return
        sensor.journal.add_view(slots, view, suspect)
        if suspect.any():
            self._tell_owner(sensor.profile.step.start(slots[np.flatnonzero(suspect)[-1]]))

    def _drawn_on_others(
        self, solver: Solver[Any], field: Any, readings: Floats, view: Floats, slots: range
    ) -> Floats:
        """`view`, corrected in its gaps. How is learnt on the long field of each fit."""
        # A node with one signal is spared these.
        from fedsense.recovery.other_signals import CONTEXT, Other, learn
        from fedsense.recovery.other_signals.refills import device_refill

        learning = len(slots) >= _LONG_FIELD
        if not learning and (self._correction is None or not np.isnan(readings).any()):
            return view
        first, profile = min(slots.start, slots.stop - CONTEXT), self._sensor.profile
        others = {
            f"{other.profile.signal} {number}": Other.of(part)
            for other in self._others
            for raw in [other.journal.readings(first, slots.stop)]
            for number, part in enumerate(to_plain(other.profile.kind_in_force, raw[None]).parts)
            if not np.isnan(part).all()
        }
        window = Window(first, slots.stop - first, profile.step.seconds)
        if learning:
            refill, nonnegative = device_refill(solver, field, readings), bool(view.min() >= 0)
            self._correction = learn(
                readings[None], refill, others, window, nonnegative=nonnegative, trees=False
            )
        if self._correction is None:
            return view
        earlier = self._sensor.journal.view(first, slots.start)
        whole = np.hstack([np.where(np.isnan(earlier[1:]), view[:, :1], earlier[1:]), view])
        values = np.append(earlier[0], readings)[None]
        corrected: Floats = self._correction.apply(values, whole[:, None], others, window)
        return corrected[:, 0, slots.start - first :]

    def _tell_owner(self, time: int) -> None:
        if time > self._quiet_until:
            self._quiet_until = time + _DAY
            log.warning(
                "The reading of %s at %s looks faulty. `fedsense export` marks all such readings.",
                self._sensor.profile.id,
                moment(time),
            )


def _solver(grid: ModelSlots) -> Solver[Any]:
    if grid.solver not in SOLVERS:
        raise ProtocolError("malformed", f"there is no solver {grid.solver!r}")
    if len(grid.signal_slots) > LONGEST_WINDOW:
        raise ProtocolError("oversized", "the window is too long")
    return solver_for(grid.solver, grid.kind)
