"""The recovery job: stores and acknowledges sensors' updates, and gives each region its turns."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from msgspec import Struct

from aggregator.aggregator import Aggregator
from aggregator.recovery.region import Region
from aggregator.recovery.region_store import RegionStore
from aggregator.recovery.registry import Entry, Key, RegisteredSensor, Registry
from aggregator.recovery.schedule import FIT_WINDOW
from aggregator.settings import SignalSettings
from aggregator.status import GroupStatus
from aggregator.store import adjustments, health, observations, outbox, series
from aggregator.store.adjustments import Adjustment
from aggregator.store.health import RegionHealth
from fedsense.errors import ProtocolError
from fedsense.protocol import codec
from fedsense.protocol.recovery import (
    KIND,
    LONGEST_FIELD_REQUEST,
    MOST_SLOTS,
    MOST_UPDATES,
    Ack,
    Acks,
    Batch,
    FieldRequest,
    FitAnswer,
    FromDevice,
    SensorOffers,
    ToDevice,
    Updates,
)
from fedsense.storage.database import transaction
from fedsense.timeline.slots import EARLIEST, LATEST

_MOST_LEARNING = 4  # regions at once; each holds a long window for all of its sensors
_ADJUSTMENTS_POLL, _DELIVERY_POLL = 1.0, 0.02  # seconds
_LONGEST_TURN = 0.25  # seconds of computing, after which waiting messages are read
_QUIET = 0.2  # seconds with no timely update, after which the rush at a slot's close is over


class SignalPlan(Struct, frozen=True, tag=True):
    """What the leading shard tells the others."""

    signal: str
    entries: list[Entry]
    adjustments: list[Adjustment]


class RecoveryJob:
    """It is also the `Devices` that its regions see."""

    kind = KIND

    def __init__(
        self, host: Aggregator, signals: Sequence[SignalSettings], owns: Callable[[str, int], bool]
    ) -> None:
        """`owns` says whether a signal's region is this shard's."""
        self.regions: dict[tuple[str, int], Region] = {}
        self.timeout, self._host, self._owns = host.timeout, host, owns
        self._signals = {signal.name: signal for signal in signals}
        self.registry = Registry(host.db, self._signals)
        self._metered: set[str] = set()
        self._inbox: list[tuple[str, Updates]] = []
        self._changed = self._unshared = True
        self._plan_at = self._adjustments_at = self._turn_ends = 0.0
        self._quiet_at = self._delivered_by = -math.inf
        host.on_greeting, host.region_status = self._greeted, self.status
        with transaction(host.db):
            for signal in signals:
                series.declare(host.db, signal.name, signal.shown_unit, signal.step, signal.kind)
                self._install(
                    signal, [s.entry for s in self.registry.sensors[signal.name].values()]
                )

    def online(self, device: str) -> bool:
        return self._host.fleet.online(device)

    def learns(self, device: str) -> bool:
        return self.online(device) and device not in self._metered

    def send(self, device: str, message: ToDevice) -> None:
        self._host.tell(device, KIND, codec.encode(message))

    def status(self) -> list[GroupStatus]:
        return [region.status() for region in self.regions.values()]

    def offered(self, device: str, offer: bytes | None) -> list[str]:
        parsed = None if offer is None else codec.decode(offer, SensorOffers)
        self._metered.discard(device)
        if parsed is not None and parsed.metered:
            self._metered.add(device)
        self._changed = True
        return self.registry.review(device, parsed, self._host.fleet.roster)

    def on_note(self, device: str | None, body: bytes) -> None:
        if device is None:
            self._from_shard(codec.decode(body, SignalPlan | RegionHealth))
            return
        match message := codec.decode(body, FromDevice):
            case Updates():
                self._check(message)
                self._inbox.append((device, message))
            case FitAnswer():
                self._locate(device, (message.signal, message.sensor))[1].receive(message)
            case FieldRequest():
                sensor, region = self._locate(device, (message.signal, message.sensor))
                if message.slots[1] - message.slots[0] > LONGEST_FIELD_REQUEST:
                    raise ProtocolError("oversized", "it asks for too many slots")
                self._check_slots(message.signal, message.slots)
                region.send_field(sensor, message.slots)

    def tick(self) -> float:
        self._store_updates()
        if not self._host.fleet.settled:
            return math.inf
        self._follow_adjustments()
        pause = self._lead() if self._host.shard == 0 else math.inf
        now = self._host.clock.monotonic()
        self._turn_ends = now + _LONGEST_TURN
        waits = {r: r.tracking_wait(self._quiet_at - now) for r in self.regions.values()}
        if due := [region for region, wait in waits.items() if wait <= 0]:
            with transaction(self._host.db):
                for region in self._this_turn(due):
                    region.track()
            spent = self._host.clock.monotonic() - now
            self._delivered_by = max(self._delivered_by, now) + 2 * spent
        # Fresh values come first. Other work would slow their delivery, so it waits for that, but
        # no longer than they took to compute.
        if self._host.clock.monotonic() < self._delivered_by and outbox.has_live(self._host.db):
            return 0.0 if due else _DELIVERY_POLL
        for region in self._this_turn(self.regions.values()):
            region.send_tracked_fields()
        pause = min(pause, self._learn(), self._do_chores(), *waits.values())
        return pause if self._host.clock.monotonic() <= self._turn_ends else 0.0

    def _this_turn(self, regions: Iterable[Region]) -> Iterator[Region]:
        """Each region that there is still time for."""
        return takewhile(lambda _: self._host.clock.monotonic() <= self._turn_ends, regions)

    def _learn(self) -> float:
        pause, regions = math.inf, self.regions.values()
        learning = sum(region.background is not None for region in regions)
        for region in self._this_turn(regions):
            learning -= region.background is not None
            pause = min(pause, region.learn(may_begin=learning < _MOST_LEARNING))
            learning += region.background is not None
        return pause

    def _do_chores(self) -> float:
        """Forecasts and health checks."""
        pause = math.inf
        for region in self._this_turn(r for r in self.regions.values() if r.has_chores and r.idle):
            if assessed := region.do_chores():
                with transaction(self._host.db):
                    health.save(self._host.db, assessed)
                self._host.tell_shards(KIND, codec.encode(assessed))
            pause = 0.0
        return pause

    def _from_shard(self, news: SignalPlan | RegionHealth) -> None:
        with transaction(self._host.db):
            if isinstance(news, RegionHealth):
                health.save(self._host.db, news)
            elif news.signal in self._signals:
                self._install(self._signals[news.signal], news.entries)
                adjustments.copy(self._host.db, news.adjustments)

    def _locate(self, device: str, key: Key) -> tuple[RegisteredSensor, Region]:
        if (sensor := self.registry.served(device, key)) is None:
            raise ProtocolError("stale", "this shard has no such sensor of that device")
        return sensor, self.regions[key[0], sensor.entry.region]

    def _check(self, message: Updates) -> None:
        updates = [(batch.signal, update) for batch in message.batches for update in batch.updates]
        covered = sum(8 * len(update.others) + 1 for _, update in updates)
        if len(updates) > MOST_UPDATES or covered > 2 * MOST_SLOTS:
            raise ProtocolError("oversized", "there are too many updates in one message")
        for signal, update in updates:
            self._check_slots(signal, (update.slot, update.slot + 8 * len(update.others)))

    def _check_slots(self, signal: str, slots: Iterable[int]) -> None:
        seconds = self._signals[signal].step.seconds if signal in self._signals else 0
        if not all(EARLIEST <= slot * seconds <= LATEST for slot in slots):
            raise ProtocolError("malformed", "a slot is centuries from now")

    def _store_updates(self) -> None:
        """Commit all that has arrived at once, and only then acknowledge it."""
        if not self._inbox:
            return
        inbox, self._inbox = self._inbox, []
        with transaction(self._host.db):
            for device, message in inbox:
                for batch in message.batches:
                    try:
                        self._store_batch(device, batch)
                    except ProtocolError as error:
                        self._host.dropped[error.reason] += 1
        for device, message in inbox:
            self._acknowledge(device, [(b.signal, b.sensor) for b in message.batches], resume=False)

    def _store_batch(self, device: str, batch: Batch) -> None:
        sensor, region = self._locate(device, (batch.signal, batch.sensor))
        stored = sensor.through if batch.journal == sensor.journal else 0
        if not batch.after <= stored < batch.through:
            raise ProtocolError("repeated" if batch.after <= stored else "stale")
        sensor.journal, sensor.through = batch.journal, batch.through
        if slots := [slot for update in batch.updates for slot in update.slots]:
            step, first = self._signals[batch.signal].step, min(slots)
            observations.add(self._host.db, sensor.id, step, batch.updates)
            if sensor.since is not None and first < sensor.since:
                # A history may begin with a gap, but what the device has forgotten isn't one.
                reach = first - FIT_WINDOW
                sensor.since = first = min(first, max(reach, batch.oldest or reach))
            region.arrived(sensor, slots, first)
            if region.arrivals.newest[sensor] >= region.schedule.tracked:
                self._quiet_at = self._host.clock.monotonic() + _QUIET
        region.arrivals.expect(sensor, batch.backlog)
        self.registry.save_progress(sensor)

    def _greeted(self, device: str) -> None:
        self._acknowledge(device, self.registry.offers.get(device, ()), resume=True)

    def _acknowledge(self, device: str, keys: Iterable[Key], *, resume: bool) -> None:
        acks = []
        for key in keys:
            if sensor := self.registry.served(device, key):
                signal, held = self._signals[key[0]], None
                if extent := observations.extent(self._host.db, sensor.id):
                    held = extent[0], extent[1] + 1
                acks.append(Ack(*key, sensor.journal, sensor.through, held, signal.grace))
        if acks:
            self.send(device, Acks(tuple(acks), resume))

    def _follow_adjustments(self) -> None:
        host = self._host
        if (now := host.clock.monotonic()) < self._adjustments_at:
            return
        self._adjustments_at = now + _ADJUSTMENTS_POLL
        with transaction(host.db):
            for changed in adjustments.take_changes(host.db):
                self._unshared = True
                sensor = self.registry.sensors.get(changed.signal, {}).get(changed.sensor)
                if sensor is not None and sensor.own:
                    stop = LATEST if changed.stop is None else changed.stop
                    self.regions[changed.signal, sensor.entry.region].revise(changed.start, stop)

    def _lead(self) -> float:
        """Place the sensors, and tell the other shards. Returns the seconds until more is due."""
        host, now = self._host, self._host.clock.monotonic()
        if self._changed and now >= self._plan_at:
            self._changed, self._plan_at, self._unshared = False, now + host.timeout / 8, True
            for name, signal in self._signals.items():
                self._install(signal, self.registry.plan(name, host.fleet.roster))
        if host.shards > 1 and self._unshared:
            self._unshared = False
            for name, sensors in self.registry.sensors.items():
                entries = [sensor.entry for sensor in sensors.values()]
                plan = SignalPlan(name, entries, adjustments.history(host.db, "signal = ?", name))
                host.share(KIND, name, codec.encode(plan))
        return self._plan_at - now if self._changed else math.inf

    def _install(self, signal: SignalSettings, entries: Sequence[Entry]) -> None:
        """Make the registry and this shard's regions match `entries`."""
        host = self._host
        with transaction(host.db):
            left = self.registry.install(
                signal.name,
                entries,
                partial(self._owns, signal.name),
                present=signal.step.slot(host.clock.time() - signal.grace),
            )
            series.finalise(host.db, [sensor.id for sensor in left])
            members: dict[int, list[RegisteredSensor]] = defaultdict(list)
            for sensor in self.registry.sensors[signal.name].values():
                if sensor.own:
                    members[sensor.entry.region].append(sensor)
            for key in [k for k in self.regions if k[0] == signal.name and k[1] not in members]:
                self.regions.pop(key).store.forget_fit()
            devices: set[str] = set()
            for number, sensors in members.items():
                old = self.regions.get((signal.name, number))
                if old is None or old.store.sensors != sensors:
                    store = RegionStore(host.db, self.registry, signal, number, sensors)
                    self.regions[signal.name, number] = Region(store, host.clock, self)
                    devices |= {sensor.entry.device for sensor in sensors}
        host.fleet.expect(devices)
        for device in filter(self.online, devices):
            self._greeted(device)
