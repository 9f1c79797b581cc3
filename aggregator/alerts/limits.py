"""Alerts on a limit. Each stretch of time for which a sensor's mean was past it is one alert.

The recent past is judged afresh each time, and matched with the alerts already raised. So an event
is reported once, even if its readings came late or the aggregator was down while it lasted.
"""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from aggregator.alerts import history
from aggregator.alerts.history import Alert, AlertCause, Basis
from aggregator.alerts.settings import LimitRule
from aggregator.archive import catalogue
from aggregator.archive.catalogue import Signal
from aggregator.archive.formats import iso
from aggregator.archive.reader import Archive, Query
from aggregator.reports.averages import Averages, edges
from fedsense.arrays import Flags, Floats
from fedsense.errors import InputError
from fedsense.storage.database import transaction
from fedsense.timeline.slots import HOUR, Step
from fedsense.timeline.zones import UTC

_RECENT = 2 * 86_400  # seconds, so that a node which connects once a day is still judged
_MOST_SLOTS = 1_500  # of that, at short steps


class Episode(NamedTuple):
    """A stretch of time in which a limit is passed.

    `until` is None while it lasts. `mean` and `capture` are of its first period.
    """

    since: int
    until: int | None
    mean: float
    capture: float


def check(db: sqlite3.Connection, archive: Archive, rule: LimitRule, now: float) -> None:
    with archive.connect() as store:
        signal = catalogue.signal(store, rule.signal)
        sensors = [
            sensor
            for sensor in catalogue.sensors(store, rule.signal)
            if sensor.active and (not rule.sensors or sensor.name in rule.sensors)
        ]
    step = Step(signal.step)
    length = 1 if rule.over is None else max(1, round(rule.over.seconds / step.seconds))
    recent = max(min(_RECENT, _MOST_SLOTS * step.seconds), 3 * max(step.seconds, HOUR.seconds))
    first = step.slot(now - recent)
    start, stop = step.start(first - length + 1), step.start(step.slot(now) + 1)
    known: dict[str, list[Alert]] = defaultdict(list)
    for alert in history.of_rule(db, "LimitPassed", rule.title, start):
        known[alert.subject].append(alert)
    means, private = {}, set()
    runs = archive.read(Query(signal, sensors, start, stop, step))
    for name, group in groupby(runs, lambda run: run.sensor):
        own = list(group)
        if name not in known and not any(_reaches(run.value, rule) for run in own):
            continue
        if any("privatised" in run.quality for run in own):
            private.add(name)
        slots = Averages.of_slots(own, step)
        grid = edges(step, UTC, start, int(slots.times[-1]) + 1)
        rolling = slots.over(grid, step.seconds).rolling(length)
        means[name] = rolling.between(step.start(first), stop)
    with transaction(db):
        db.execute("INSERT OR IGNORE INTO rules VALUES (?, ?)", (rule.title, now))
        (added,) = db.execute("SELECT added FROM rules WHERE title = ?", (rule.title,)).fetchone()
        for name, own_means in means.items():
            judge = _Judge(db, rule, signal, name, now, private=name in private)
            judge.judge(own_means, known[name], added)
        for name in known.keys() - {sensor.name for sensor in sensors}:
            for alert in known[name]:
                if alert.resolved is None:
                    history.resolve(db, alert, f"{name} is no longer watched.", now, now)
    if unknown := set(rule.sensors) - {sensor.name for sensor in sensors}:
        raise InputError(f"{rule.signal} has no sensor called {min(unknown)!r}")


def _reaches(values: Sequence[float], rule: LimitRule) -> bool:
    """Unless some value is past the limit, no mean is."""
    return max(values) > rule.level if rule.side == "above" else min(values) < rule.level


class _Judge:
    def __init__(
        self,
        db: sqlite3.Connection,
        rule: LimitRule,
        signal: Signal,
        sensor: str,
        now: float,
        *,
        private: bool,
    ) -> None:
        self._db, self._rule, self._signal, self._sensor, self._now = db, rule, signal, sensor, now
        self._step, self._readings = Step(signal.step), "privatised" if private else "measured"

    def judge(self, means: Averages, alerts: list[Alert], added: float) -> None:
        """Raise no alert for what was over before the rule was `added`."""
        episodes = list(self._episodes(means))
        firing = next((alert for alert in alerts if alert.resolved is None), None)
        told = [(alert.since, alert.until or math.inf) for alert in alerts]
        if firing is not None and (until := self._end_of(firing, means, episodes)) is not None:
            self._resolve(firing, until)
            told = [(since, until if end == math.inf else end) for since, end in told]
            firing = None
        for episode in episodes:
            if episode.until is None:
                if firing is None:
                    self._fire(episode)
            elif episode.until > added and not any(
                since <= episode.until and episode.since <= end for since, end in told
            ):
                self._resolve(self._fire(episode), episode.until)

    def _end_of(self, alert: Alert, means: Averages, episodes: list[Episode]) -> int | None:
        """The first time that the mean was clear of the limit, from the alert's start on."""
        clear = map(self._end, means.times[self._clear(means)].tolist())
        until = next((time for time in clear if time >= alert.since), None)
        # A revision that only moves an episode's start by a slot doesn't make it a new one.
        if until == alert.since:
            return next((e.until for e in episodes if e.since == self._end(until)), until)
        return until

    def _episodes(self, means: Averages) -> Iterator[Episode]:
        passed, clear = self._excess(means) > 0, self._clear(means)
        decided = np.flatnonzero(passed | clear)
        changes = decided[np.diff(passed[decided], prepend=False)].tolist()
        for first, last in zip(changes[::2], [*changes[1::2], None], strict=False):
            until = None if last is None else self._end(int(means.times[last]))
            since = self._end(int(means.times[first]))
            yield Episode(since, until, float(means.filled[first]), float(means.capture[first]))

    def _clear(self, means: Averages) -> Flags:
        """Back within the limit by its own standard error, so that noise can't flap an alert."""
        return self._excess(means) <= -np.nan_to_num(means.error)

    def _excess(self, means: Averages) -> Floats:
        return (means.filled - self._rule.level) * (1 if self._rule.side == "above" else -1)

    def _end(self, time: int) -> int:
        return self._step.start(self._step.slot(time) + 1)

    def _fire(self, episode: Episode) -> Alert:
        rule, share = self._rule, episode.capture
        basis: Basis = "measured" if share > 0.999 else "partly filled" if share else "filled"
        rests = f"{self._readings if basis == 'measured' else basis} values"
        if basis == "partly filled":
            rests += f" ({share:.0%} {self._readings})"
        message = (
            f"{f'{rule.name}: ' if rule.name else ''}{rule.signal} at {self._sensor} was "
            f"{episode.mean:.4g} {self._signal.unit}".rstrip()
            + f" in the {rule.over or self._step} to {iso(episode.since)}, "
            f"{rule.side} {rule.level:g}. This rests on {rests}."
        )
        finding = AlertCause("LimitPassed", rule.title, self._sensor, basis, message, episode.since)
        return history.fire(self._db, finding, self._now)

    def _resolve(self, alert: Alert, until: int) -> None:
        rule = self._rule
        how = f"{rule.signal} at {self._sensor} was no longer {rule.side} {rule.level:g}"
        history.resolve(self._db, alert, f"{how} at {iso(until)}.", until, self._now)
