"""What an aggregator, or its broker, can read of the sensors' values from the bytes alone."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedsense.arrays import Floats
from fedsense.protocol import codec, parts, topics
from fedsense.protocol.messages import Bulletin, Downward, Note, Upward, unpack
from fedsense.protocol.recovery import KIND, FitAnswer, FromDevice, Tasks, ToDevice, Update, Updates
from fedsense.readings.stations import Station
from fedsense.recovery.gradient import GradientFit, GradientShared
from fedsense.timeline.window import Window
from sim.clocks import VirtualClock
from sim.network import MemoryNetwork, Transport


def tapped(start: float, hear: Callable[[str, bytes], None]) -> Transport:
    """A network in memory that shows each message's topic and payload to `hear`."""

    def tap(_sender: object, topic: str, payload: bytes) -> list[bytes]:
        hear(topic, payload)
        return [payload]

    network = MemoryNetwork(clock := VirtualClock(start))
    network.tap = tap
    return Transport(network, clock, network.connect)


def read(topic: str, payload: bytes) -> FromDevice | ToDevice | None:
    """The sensors' message in `payload`, if it holds one."""
    if topic == topics.SHARDS or payload.startswith(parts.MARK):  # updates always fit in one piece
        return None
    message = unpack(payload, Upward | Downward, len(payload))
    if not isinstance(message, Note | Bulletin) or message.kind != KIND:
        return None
    inner: FromDevice | ToDevice = codec.decode(
        message.body, FromDevice if isinstance(message, Note) else ToDevice
    )
    return inner


def updates_in(message: object) -> Iterator[tuple[str, Update]]:
    """Each update in a message that `read` gave, with its sensor."""
    if isinstance(message, Updates):
        yield from ((batch.sensor, u) for batch in message.batches for u in batch.updates)


def invert_gradient(shared: GradientShared, fit: GradientFit) -> Floats:
    """(slots,): the values behind a gradient, which is -2 times the residuals times the factor.

    A slot with no value has a gradient of zero, and is NaN here.
    """
    residuals = fit.gradient @ fit.factor / (-2 * fit.factor @ fit.factor)
    values = shared.centre + shared.spread * (shared.latents @ fit.factor + residuals)
    return np.where(fit.gradient.any(axis=1), values, np.nan)


class Listener:
    """Holds no secret. Its arrays are (stations, slots), NaN where it has heard nothing."""

    def __init__(self, stations: Sequence[Station], window: Window) -> None:
        self.values, self.from_gradients = np.full((2, len(stations), window.slots), np.nan)
        """The values as the updates state them, and as the paper's gradients alone give them."""
        self._rows = {station.sensor: row for row, station in enumerate(stations)}
        self._start = window.start
        self._asked: dict[str, Tasks] = {}

    def hear(self, topic: str, payload: bytes) -> None:
        message = read(topic, payload)
        for sensor, update in updates_in(message):
            self.values[self._rows[sensor], np.subtract(update.slots, self._start)] = update.value
        if isinstance(message, Tasks) and message.grid.solver == "gradient":
            self._asked |= dict.fromkeys(message.rows, message)
        elif isinstance(message, FitAnswer) and message.fit is not None:
            tasks = self._asked.get(message.sensor)
            if tasks is not None and tasks.label == message.label:
                self._invert(message.sensor, tasks, codec.decode(message.fit, GradientFit))

    def _invert(self, sensor: str, tasks: Tasks, fit: GradientFit) -> None:
        values = invert_gradient(codec.decode(tasks.shared, GradientShared), fit)
        values, row = np.repeat(values, tasks.grid.stride), self.from_gradients[self._rows[sensor]]
        offsets = np.subtract(tasks.grid.signal_slots, self._start)
        known = ~np.isnan(values) & (offsets >= 0) & (offsets < len(row))
        row[offsets[known]] = values[known]
