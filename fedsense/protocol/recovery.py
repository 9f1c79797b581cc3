"""The sensors' protocol: what the recovery job puts in a `Hello`, a `Note` or a `Bulletin`.

    device                                   aggregator
    SensorOffers   in its Hello         ->
                                        <-   Acks: what the store holds, from the shard to send to
    Updates        when a slot closes   ->
                                        <-   Acks, once they are on disk
                                        <-   Fields, for the owner's view
                                        <-   Tasks, when the model is learnt afresh
    FitAnswer      its own factor       ->

Any message may be lost, repeated or late. A device repeats its updates until they are acknowledged,
the aggregator stands in for a missing fit, and a device asks for the fields that it lacks.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fedsense.arrays import Integers
from fedsense.privacy.sensor import LONGEST_PERIOD
from fedsense.protocol.messages import Name
from fedsense.readings.signals import Kind
from fedsense.readings.stations import Latitude, Longitude, Station

KIND = "recovery"
MOST_SENSORS = 20_000
"""On one device."""
MOST_UPDATES = 256
"""In one message, which then takes about six seconds at 10 kbit/s."""
MOST_SLOTS = 200_000
"""Covered by one message of updates."""
LONGEST_WINDOW = 5_000_000
"""Of a model, in the signal's slots."""
LONGEST_FIELD_REQUEST = 2_000

Slot = Annotated[int, Meta(ge=-(2**40), le=2**40)]
Time = Annotated[int, Meta(ge=-(10**10), le=10**10)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Period = Annotated[int, Meta(ge=1, le=LONGEST_PERIOD)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Span = tuple[Slot, Slot]
"""From the first slot up to, but not including, the second."""


class SensorOffer(Struct, frozen=True):
    """A sensor, and the privacy that its owner has set. For a public one, `epsilon` is None."""

    signal: Name
    sensor: Name
    step: Name
    latitude: Latitude | None
    longitude: Longitude | None
    epsilon: Positive | None
    excursion: Positive | None
    duration: Name | None = None
    period: Period = 1
    """The slots that each of its updates covers."""
    unit: Name | None = None
    kind: Kind = "level"

    @property
    def station(self) -> Station:
        return Station(self.sensor, self.latitude, self.longitude)


class SensorOffers(Struct, frozen=True):
    """A device's sensors. A `metered` one leaves its factor steps to the aggregator."""

    sensors: Annotated[tuple[SensorOffer, ...], Meta(max_length=MOST_SENSORS)]
    metered: bool = False


class Compact(Struct, frozen=True, array_like=True):
    """Sent without the names of its fields, since these go out for every slot."""


class Update(Compact, frozen=True):
    """One privatised value: the mean of `slot` and of the later slots that `others` marks."""

    slot: Slot
    value: Annotated[float, Meta(ge=-1e31, le=1e31)]
    noise_scale: Annotated[float, Meta(ge=0, le=1e31)]
    others: Annotated[bytes, Meta(max_length=LONGEST_PERIOD // 8)] = b""
    """A bit for each slot after `slot`."""

    @classmethod
    def covering(cls, slots: list[int], value: float, noise_scale: float) -> "Update":
        """`slots` are in rising order."""
        if len(slots) == 1:
            return cls(slots[0], value, noise_scale)
        bits = np.zeros(slots[-1] - slots[0], bool)
        bits[[slot - slots[0] - 1 for slot in slots[1:]]] = True
        return cls(slots[0], value, noise_scale, np.packbits(bits).tobytes())

    @property
    def slots(self) -> list[int]:
        if not self.others:
            return [self.slot]
        later: Integers = np.flatnonzero(np.unpackbits(np.frombuffer(self.others, np.uint8)))
        return [self.slot, *(later + self.slot + 1).tolist()]


class Batch(Compact, frozen=True):
    """A sensor's updates that are numbered after `after`, up to `through`.

    A device numbers each sensor's updates from 1, under the random id of its `journal`. Numbers
    that are missing from a batch are of updates that it has forgotten or withholds.
    """

    signal: Name
    sensor: Name
    journal: Count
    after: Count
    through: Count
    updates: Annotated[tuple[Update, ...], Meta(max_length=MOST_UPDATES)]
    backlog: Count
    """How many more it has to send."""
    oldest: Slot | None
    """If it has forgotten any slots, the first that it still keeps."""


class Ack(Compact, frozen=True):
    """The store holds a sensor's updates from `journal`, up to the number `through`."""

    signal: Name
    sensor: Name
    journal: Count
    through: Count
    held: tuple[Time, Time] | None
    """The times that its values lie between, from whichever journal."""
    grace: Annotated[float, Meta(ge=0, le=86_400)]
    """Seconds to wait for a slot's last readings before privatising it."""


class Updates(Compact, frozen=True, tag=0):
    batches: Annotated[tuple[Batch, ...], Meta(max_length=MOST_UPDATES)]


class FitAnswer(Compact, frozen=True, tag=1):
    """A sensor's answer to the `Tasks` called `label`. With None, it leaves the step undone."""

    signal: Name
    sensor: Name
    label: Count
    fit: bytes | None


class FieldRequest(Compact, frozen=True, tag=2):
    signal: Name
    sensor: Name
    slots: Span


class Acks(Compact, frozen=True, tag=0):
    """With `resume`, they answer no batch, and the device need not wait for such an answer."""

    acks: tuple[Ack, ...]
    resume: bool


class ModelSlots(Compact, frozen=True):
    """The slots of a model. Each is `stride` of the signal's slots long."""

    signal: Name
    solver: Name
    kind: Kind
    start: Slot
    slots: Annotated[int, Meta(ge=1, le=LONGEST_WINDOW)]
    stride: Period

    @property
    def signal_slots(self) -> range:
        return range(self.start * self.stride, (self.start + self.slots) * self.stride)


class Tasks(Compact, frozen=True, tag=1):
    """A round of learning: what its sensors share, such as Q, and the row of each on this device.

    With each row goes the checksum of the values that the step is to be computed from.
    """

    grid: ModelSlots
    label: Count
    shared: bytes
    rows: dict[Name, tuple[bytes, Count]]


class Fields(Compact, frozen=True, tag=2):
    """What a finished model says of each sensor on this device, to be kept for `slots`."""

    grid: ModelSlots
    slots: Span
    fields: dict[Name, bytes]


FromDevice = Updates | FitAnswer | FieldRequest
ToDevice = Acks | Tasks | Fields
