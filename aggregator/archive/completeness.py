"""How many of the readings that were due from each sensor have arrived."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from aggregator.archive.catalogue import Signal, StoredSensor
from aggregator.archive.reader import Archive, Query
from fedsense.timeline.slots import Step

RECENT_SLOTS = 24
_IN_TRANSIT = 10  # seconds after its end in which a slot's update is not yet due
_MISSED_UPDATES = 3  # in a row, before a sensor is called silent
_MOST_READ = 200  # slots of each sensor, which bounds the time that a long period takes


class Capture(NamedTuple):
    """Of the newest slots that are `due` since a sensor was enrolled, some were `reported`."""

    signal: str
    sensor: StoredSensor
    due: int
    reported: int
    silent: bool


def recent(archive: Archive, now: float) -> Iterator[Capture]:
    """The slots are counted back from `now`, not from the newest that happens to be stored."""
    signals = {signal.name: signal for signal in archive.signals()}
    for name, signal in signals.items():
        if name.rpartition(":")[0] not in signals:
            yield from _of_signal(archive, signal, now)


def _of_signal(archive: Archive, signal: Signal, now: float) -> Iterator[Capture]:
    step = Step(signal.step)
    by_period: dict[int, dict[StoredSensor, int | None]] = defaultdict(dict)
    with archive.connect() as db:
        for id_, name, device, region, period, since in db.execute(
            "SELECT id, name, device, region, coalesce(period, 1), since FROM sensors "
            "WHERE signal = ? AND active ORDER BY name",
            (signal.name,),
        ):
            by_period[period][StoredSensor(id_, name, device, region, None, None, True)] = since
    for period, enrolled in by_period.items():
        stop = step.slot(now - _IN_TRANSIT) // period * period
        recent, lately = stop - RECENT_SLOTS, stop - min(_MISSED_UPDATES * period, _MOST_READ)
        start = min(recent, lately)
        query = Query(signal, list(enrolled), step.start(start), step.start(stop), step)
        times: dict[str, list[int]] = defaultdict(list)
        for run in archive.read(query):
            times[run.sensor] += compress(run.time, run.reported)
        for sensor, since in enrolled.items():
            slots = [step.slot(time) for time in times[sensor.name]]
            # `since` is when this shard took the sensor on, which another may have done earlier.
            first = -(2**62) if since is None else min([since, *slots[:1]])
            silent = first <= lately and not (slots and slots[-1] >= lately)
            due = max(0, stop - max(first, recent))
            yield Capture(signal.name, sensor, due, sum(s >= recent for s in slots), silent)
