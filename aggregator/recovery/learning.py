"""The rounds of one model. Devices compute their own factors; the aggregator stands in for any that
is absent, late or metered, by the same function on the same values."""

import math
import secrets
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Protocol

from fedsense.errors import ProtocolError
from fedsense.protocol import codec
from fedsense.protocol.recovery import FitAnswer, ModelSlots, Tasks, ToDevice
from fedsense.recovery.by_kind import solver_for
from fedsense.recovery.observations import checksum
from fedsense.recovery.solver import Observed, Solver

_LARGEST_TASK, _LARGEST_GRADIENT_TASK = 120_000, 32 * 2**20
"""Bytes of Q that a device is sent. The default solver's steps on a longer history are all left to
the aggregator. The paper's solver is there to be run as published, whatever that costs."""


class Devices(Protocol):
    """The devices, as a region sees them."""

    timeout: float

    def online(self, device: str) -> bool: ...

    def learns(self, device: str) -> bool:
        """Whether it is online, and computes its own factors."""

    def send(self, device: str, message: ToDevice) -> None: ...


class Learning:
    """The learning of one region's model, round by round.

    `owners` names the device of each sensor that may be asked for its step.
    """

    def __init__(
        self,
        model: Any,
        observed: Observed,
        grid: ModelSlots,
        owners: Mapping[str, str],
        to: Devices,
    ) -> None:
        self.model, self.rounds = model, 0
        self.awaited: dict[str, str] = {}
        """The sensors that have yet to answer this round, and their devices."""
        self._solver: Solver[Any] = solver_for(grid.solver, grid.kind)
        self._observed, self._grid, self._devices = observed, grid, to
        self._owners = dict(owners)
        self._rows = {station.sensor: row for row, station in enumerate(model.stations)}
        self._tasks: tuple[Any, dict[str, Any]] | None = None
        self._fits: dict[str, Any] = {}
        self._label, self._deadline = 0, math.inf

    def tick(self, now: float) -> float:
        """Finish a round if it can be, and return the time at which to try again."""
        if self._tasks is None:
            self._tasks = self._solver.tasks(self.model, self._observed)
            self._ask(*self._tasks, now)
        if now < self._deadline and any(map(self._devices.online, self.awaited.values())):
            return self._deadline
        for sensor in self.awaited:
            del self._owners[sensor]  # it holds up no further round
        shared, rows = self._tasks
        for sensor in rows.keys() - self._fits.keys():
            self._fits[sensor] = self._solver.sensor_step(shared, rows[sensor], self._own(sensor))
        self.model = self._solver.server_step(self.model, self._observed, self._fits)
        self._tasks, self._fits, self.awaited = None, {}, {}
        self.rounds += 1
        return now

    def receive(self, answer: FitAnswer, now: float) -> None:
        """Take a sensor's fit, or raise `ProtocolError`."""
        if answer.label != self._label or answer.sensor not in self.awaited:
            repeated = answer.label == self._label and answer.sensor in self._fits
            raise ProtocolError("repeated" if repeated else "stale")
        del self.awaited[answer.sensor]
        self._deadline = now + self._devices.timeout
        if answer.fit is None:
            del self._owners[answer.sensor]  # its values aren't the ones that the model is of
            return
        fit: Any = codec.decode(answer.fit, self._solver.fit_type)
        self._solver.check(self.model, fit)
        self._fits[answer.sensor] = fit

    def _ask(self, shared: Any, rows: Mapping[str, Any], now: float) -> None:
        by_device: dict[str, dict[str, tuple[bytes, int]]] = defaultdict(dict)
        asked = [s for s in rows if s in self._owners and self._devices.learns(self._owners[s])]
        largest = _LARGEST_GRADIENT_TASK if self._grid.solver == "gradient" else _LARGEST_TASK
        if not asked or len(packed := codec.encode(shared)) > largest:
            return
        self.awaited = {sensor: self._owners[sensor] for sensor in asked}
        self._label, self._deadline = secrets.randbits(32), now + self._devices.timeout
        for sensor, device in self.awaited.items():
            by_device[device][sensor] = codec.encode(rows[sensor]), checksum(self._own(sensor))
        for device, own_rows in by_device.items():
            self._devices.send(device, Tasks(self._grid, self._label, packed, own_rows))

    def _own(self, sensor: str) -> Observed:
        return self._observed.row(self._rows[sensor])
