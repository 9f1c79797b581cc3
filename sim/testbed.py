"""A dataset's whole network in one process: an agent for each sensor, and an aggregator."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from aggregator.assembly import Assembly, open_aggregator
from aggregator.roster import Enrolment
from aggregator.settings import AggregatorSettings, InfluxSettings, SignalSettings
from aggregator.status import GroupStatus
from edge_agent.settings import SensorProfile
from fedsense.arrays import Floats
from fedsense.config.broker_settings import BrokerSettings
from fedsense.errors import OperationError
from fedsense.privacy.identity import Issuer
from fedsense.privacy.randomness import Randomness
from fedsense.readings.stations import Station
from fedsense.recovery.solver import Estimate
from fedsense.timeline.slots import HOUR, Step
from fedsense.timeline.window import Window
from sim.datasets import Dataset
from sim.network import Transport
from sim.sensors import SimulatedSensor, simulate

_PATIENCE = 3_600.0


@dataclass(frozen=True)
class Options:
    """The defaults are a deployment's."""

    solver: str = "auto"
    noise: bool = True
    epsilon: float = 1.0
    duration: Step = HOUR
    seed: int = 0
    influxdb: InfluxSettings | None = None
    forecast: bool = False
    """Unlike a deployment's, since a replay doesn't score forecasts."""
    public: Collection[str] = ()
    """Sensors that add no noise, even if the others do."""


@dataclass
class Testbed:
    dataset: Dataset
    settings: AggregatorSettings
    transport: Transport
    aggregator: Assembly
    sensors: list[SimulatedSensor]
    issuer: Issuer
    period: int
    """The slots in each update of a private sensor."""

    def run(self, until: Callable[[], object]) -> None:
        if not self.transport.network.run(until, _PATIENCE):
            waits = (f"{g.name}: {g.activity}" for g in self.groups)
            raise OperationError(f"the network stalled ({'; '.join(waits)})")

    @property
    def groups(self) -> list[GroupStatus]:
        return self.aggregator.recovery.status()

    def feed(self, first: int, readings: Floats) -> None:
        """Give each sensor its row of `readings` (sensors, slots), which start at slot `first`,
        and the dataset's other signals in the same slots."""
        offset = first - self.dataset.start
        for number, (sensor, row) in enumerate(zip(self.sensors, readings, strict=True)):
            sensor.feed.feed(first, row)
            for feed, other in zip(sensor.others, self.dataset.others, strict=True):
                feed.feed(first, other.readings[number, offset : offset + len(row)])

    @property
    def last_slot(self) -> int:
        """When this has closed, all of the dataset has been published. A period that lacks its
        last readings waits one more period for them."""
        stop = -(-self.dataset.window.stop // self.period) * self.period
        return stop - 1 + (self.period if self.period > 1 else 0)

    def publish(self, slot: int) -> None:
        """Move time to the end of `slot` and its grace, and run until the aggregator has all that
        the connected sensors have to send."""
        grace = self.settings.signals[0].grace
        self.transport.clock.jump_to(self.dataset.step.start(slot + 1) + grace)
        connected = [sensor for sensor in self.sensors if sensor.agent.link.connected]
        feeds = [feed for sensor in connected for feed in (sensor.feed, *sensor.others)]
        self.run(lambda: all(s.job.idle for s in connected) and not any(f.unread for f in feeds))

    def close_slot(self, slot: int, on_turn: Callable[[], None] = lambda: None) -> None:
        """Publish `slot`, and run on until the series reflects all that has arrived."""
        clock, regions = self.transport.clock, self.aggregator.recovery.regions

        def stored() -> bool:
            on_turn()
            return all(region.idle for region in regions.values())

        self.publish(slot)
        if not stored():
            clock.advance(max(region.patience for region in regions.values()))
            self.run(stored)

    def flush(self) -> None:
        """Let all that the aggregator has sent arrive. Its large messages are confirmed, and its
        small ones come before the answer to a greeting."""
        self.run(lambda: not self.aggregator.node.link.sending)
        agents = [sensor.agent for sensor in self.sensors if sensor.agent.link.connected]
        for agent in agents:
            agent.greet()
            self.transport.network.wake(agent)
        self.run(lambda: all(agent.welcomed for agent in agents))

    def stored_series(self, given: Floats) -> Estimate:
        """The operator's view of the dataset, which must have every reading that was `given`."""
        view = self.operator_view(self.dataset.window)
        if lost := int(np.sum(np.isfinite(given) & np.isnan(view.value))):
            raise OperationError(f"{lost:,} of the readings did not reach the stored series")
        return view

    def owner_view(self, window: Window) -> Estimate:
        """(sensors, slots): what each device has stored for its owner."""
        return Estimate(*np.stack([sensor.owner_view(window) for sensor in self.sensors], axis=1))

    def operator_view(self, window: Window) -> Estimate:
        """(sensors, slots): what the aggregator has stored, NaN where it has nothing."""
        times = np.array([self.dataset.step.start(s) for s in range(window.start, window.stop)])
        view = np.full((3, len(self.sensors), window.slots), np.nan)
        for row, station in enumerate(self.dataset.stations):
            stored = self.aggregator.node.db.execute(
                "SELECT time, value, low, high FROM series WHERE time BETWEEN ? AND ? AND sensor = "
                "(SELECT id FROM sensors WHERE signal = ? AND name = ?)",
                (int(times[0]), int(times[-1]), self.dataset.signal, station.sensor),
            ).fetchall()
            table = np.array(stored, float).reshape(-1, 4).T
            view[:, row, np.searchsorted(times, table[0])] = table[1:]
        return Estimate(*view)


@contextmanager
def open_testbed(
    dataset: Dataset, options: Options, transport: Transport, folder: Path
) -> Iterator[Testbed]:
    """Enrol and connect everything, and wait until every sensor knows where to send."""
    logging.getLogger("edge_agent").setLevel(logging.ERROR)  # gaps are the point here
    issuer = Issuer.generate(Randomness())
    issuer.authority.save(folder / "authority.json")
    signals = [signal_settings(each, options.solver) for each in (dataset, *dataset.others)]
    settings = AggregatorSettings(
        authority=folder / "authority.json",
        state=folder / "aggregator",
        broker=BrokerSettings(),
        signals=tuple(replace(signal, forecast=options.forecast) for signal in signals),
        influxdb=options.influxdb,
    )
    profiles = [profile(dataset, station, options) for station in dataset.stations]
    sensors = [
        simulate(
            p,
            transport.clock,
            Randomness.seeded(options.seed, f"sensor {p.id}"),
            others=[profile(other, station, options) for other in dataset.others],
        )
        for p, station in zip(profiles, dataset.stations, strict=True)
    ]
    with open_aggregator(settings, transport.clock) as aggregator:
        node = aggregator.node
        names = [signal.name for signal in signals]
        node.enrol({s.sensor: Enrolment(dict.fromkeys(names, (s,))) for s in dataset.stations})
        transport.connect(node)
        for sensor in sensors:
            transport.connect(sensor.agent)
        period = max(p.offer.period for p in profiles)
        testbed = Testbed(dataset, settings, transport, aggregator, sensors, issuer, period)
        testbed.run(lambda: all(sensor.job.idle for sensor in sensors))
        yield testbed
        transport.network.remove(node)


def signal_settings(dataset: Dataset, solver: str = "auto") -> SignalSettings:
    return SignalSettings(
        name=dataset.signal,
        step=dataset.step,
        unit=dataset.unit,
        kind=dataset.kind,
        nonnegative=dataset.nonnegative,
        solver="gradient" if solver == "gradient" else "auto",
    )


def profile(dataset: Dataset, station: Station, options: Options) -> SensorProfile:
    return SensorProfile(
        id=station.sensor,
        signal=dataset.signal,
        step=dataset.step,
        latitude=station.latitude,
        longitude=station.longitude,
        unit=dataset.unit or None,
        kind=dataset.kind,
        epsilon=options.epsilon,
        duration=options.duration,
        excursion=dataset.excursion,
        noise=options.noise and station.sensor not in options.public,
    )
