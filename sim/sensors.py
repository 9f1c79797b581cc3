"""Real agents whose sensors read from arrays."""

import math
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_agent.agent import Agent
from edge_agent.recovery import journal, schema
from edge_agent.recovery.job import RecoveryJob
from edge_agent.recovery.sensor import Sensor
from edge_agent.recovery.watermark import Watermark
from edge_agent.settings import SensorProfile
from edge_agent.sources import Reading
from edge_agent.timekeeper import Timekeeper
from fedsense.arrays import Floats
from fedsense.privacy.randomness import Randomness
from fedsense.recovery.solver import Estimate
from fedsense.timeline.clock import Clock
from fedsense.timeline.slots import Step
from fedsense.timeline.window import Window

_KEEP_SLOTS = 10**7  # so that no dataset's start is forgotten


class SimulatedFeed:
    """A source that gives what it has been fed."""

    position = problem = None

    def __init__(self, step: Step) -> None:
        self._step = step
        self.unread: list[Reading] = []

    def open(self, _position: str | None) -> "SimulatedFeed":
        return self

    def feed(self, first: int, readings: Floats) -> None:
        """Queue the `readings` of the slots from `first` on, NaN where there is none."""
        self.unread += [
            Reading(reading, self._step.start(slot))
            for slot, reading in enumerate(readings.tolist(), first)
            if not math.isnan(reading)
        ]

    def poll(self) -> list[Reading]:
        readings, self.unread = self.unread, []
        return readings

    def close(self) -> None:
        pass


class SimulatedSensor(NamedTuple):
    """A device at one station. `feed` is that of `signal`, and `others` are those of the rest."""

    agent: Agent
    job: RecoveryJob
    feed: SimulatedFeed
    db: sqlite3.Connection
    signal: str
    others: list[SimulatedFeed]

    def owner_view(self, window: Window) -> Estimate:
        """What `fedsense export` would write for `window`, NaN where it has nothing."""
        self.job.save()
        own = [row[3:7] for row in journal.owner_rows(self.db) if row[0] == self.signal]
        rows = np.array(own, float).reshape(-1, 4)
        rows = rows[(rows[:, 0] >= window.start) & (rows[:, 0] < window.stop)]
        view = np.full((3, window.slots), np.nan)
        view[:, rows[:, 0].astype(int) - window.start] = rows[:, 1:].T
        return Estimate(*view)


class SimulatedHub(NamedTuple):
    agent: Agent
    job: RecoveryJob
    feeds: list[SimulatedFeed]
    db: sqlite3.Connection


def simulate(
    profile: SensorProfile,
    clock: Clock,
    rng: Randomness,
    *,
    metered: bool = False,
    others: Sequence[SensorProfile] = (),
) -> SimulatedSensor:
    """A device with one station's sensors, whose name it shares."""
    agent, job, feeds, db = simulate_hub(
        profile.id, [profile, *others], clock, rng, metered=metered
    )
    return SimulatedSensor(agent, job, feeds[0], db, profile.signal, feeds[1:])


def simulate_hub(
    name: str,
    profiles: Sequence[SensorProfile],
    clock: Clock,
    rng: Randomness,
    *,
    metered: bool = False,
    poll: float = 1.0,
) -> SimulatedHub:
    """A device with any number of sensors, and its state in memory."""
    timekeeper, db = Timekeeper(clock, "simulated", trusted=True), schema.connect(None)
    agent, feeds = (
        Agent(name, None, timekeeper, rng.fork()),
        [SimulatedFeed(p.step) for p in profiles],
    )
    sensors = [
        Sensor(profile, feed.open, db, timekeeper, _KEEP_SLOTS, rng.fork())
        for profile, feed in zip(profiles, feeds, strict=True)
    ]
    job = RecoveryJob(agent, sensors, db, Watermark(None), metered=metered, poll=poll)
    agent.add(job)
    return SimulatedHub(agent, job, feeds, db)
