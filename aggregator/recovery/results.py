"""What becomes of a finished model: the operator's series, and a field for each owner."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from aggregator.recovery.learning import Devices
from aggregator.recovery.region_store import RegionStore, Snapshot
from aggregator.recovery.registry import RegisteredSensor
from aggregator.recovery.schedule import Purpose, Work
from fedsense.arrays import Flags
from fedsense.protocol import codec
from fedsense.protocol.recovery import Fields
from fedsense.recovery.other_signals import CONTEXT, Correction, Other, learn
from fedsense.recovery.other_signals.refills import operator_refill
from fedsense.recovery.solver import Estimate
from fedsense.timeline.window import Window


class Results:
    def __init__(self, store: RegionStore, devices: Devices) -> None:
        self._store, self._devices = store, devices
        self._correction: Correction | None = None
        """Of the live model's gaps by the stations' other signals, if they were found to help."""
        self._correction_of: Any = None
        self._held: tuple[Snapshot, Any, range] | None = None
        """A tracked model whose fields wait until every region's values have been stored."""

    @property
    def holds_fields(self) -> bool:
        return self._held is not None

    def keep(self, work: Work, snapshot: Snapshot, model: Any, fit: Any, settled: int) -> None:
        """Store and send what `model` says of the work's slots. `fit` is the live model."""
        if not work.stored:
            return
        estimate, suspect = self._store.solver.operator_view(model, snapshot.observed)
        if self._store.signal.is_level and self._store.has_other_signals:
            if work.purpose is Purpose.HISTORY:
                correction = self._learn(snapshot, model, suspect)
            else:
                correction = self._live_correction(fit)
            if correction is not None and np.isnan(snapshot.observed.values).any():
                estimate = self._corrected(correction, snapshot, estimate, suspect)
        live = work.purpose is Purpose.TRACK
        self._store.write(snapshot, (estimate, suspect), work.stored, settled, live=live)
        self.send_held_fields()
        self._held = snapshot, model, work.stored
        if not live:
            self.send_held_fields()

    def send_held_fields(self) -> None:
        if (held := self._held) is not None:
            self._held = None
            self.send_fields(*held, held[0].sensors)

    def send_fields(
        self, snapshot: Snapshot, model: Any, slots: range, sensors: Iterable[RegisteredSensor]
    ) -> None:
        """Tell each connected device what `model` says of its own sensors in these `slots`."""
        by_device: dict[str, dict[str, bytes]] = defaultdict(dict)
        for sensor in sensors:
            if self._devices.online(sensor.entry.device):
                field = self._store.solver.field(model, sensor.name)
                by_device[sensor.entry.device][sensor.name] = codec.encode(field)
        span = slots.start * self._store.stride, slots.stop * self._store.stride
        for device, fields in by_device.items():
            self._devices.send(device, Fields(snapshot.grid, span, fields))

    def _live_correction(self, fit: Any) -> Correction | None:
        """It is learnt once for each fit, and again after a restart, since it isn't stored."""
        if fit is not self._correction_of:
            self._correction, self._correction_of = None, fit
            snapshot = self._store.read(range(fit.window.start, fit.window.stop))
            if list(fit.stations) == snapshot.stations:
                suspect = self._store.solver.operator_view(fit, snapshot.observed)[1]
                self._correction = self._learn(snapshot, fit, suspect)
        return self._correction

    def _learn(self, snapshot: Snapshot, model: Any, suspect: Flags) -> Correction | None:
        store, values = self._store, np.where(suspect, np.nan, snapshot.observed.values)
        refill = operator_refill(store.solver, model, snapshot.observed)
        others, nonnegative = self._others(snapshot.slots), store.signal.never_negative
        return learn(values, refill, others, snapshot.window, nonnegative=nonnegative)

    def _corrected(
        self, correction: Correction, snapshot: Snapshot, estimate: Estimate, suspect: Flags
    ) -> Estimate:
        """A correction looks back further than a short window, so the stored series goes first."""
        slots = range(min(snapshot.slots.start, snapshot.slots.stop - CONTEXT), snapshot.slots.stop)
        earlier = len(slots) - len(snapshot.slots)
        stored, believed = self._store.series(slots[:earlier])
        values = np.hstack([np.where(believed, stored[0], np.nan), snapshot.observed.values])
        values[:, earlier:][suspect] = np.nan
        new = np.array(estimate)
        whole = np.concatenate([np.where(np.isnan(stored), new[..., :1], stored), new], axis=2)
        window = Window(slots.start, len(slots), snapshot.window.step_seconds)
        wanted = np.arange(len(slots)) >= earlier
        whole = correction.apply(values, whole, self._others(slots), window, wanted)
        return Estimate(*whole[..., earlier:])

    def _others(self, slots: range) -> dict[str, Other]:
        return {name: Other.of(own) for name, own in self._store.other_signals(slots).items()}
