"""Alerts on a limit that, by the forecast, is likely to be passed."""

import sqlite3
from collections import defaultdict

import numpy as np

from aggregator.alerts import history
from aggregator.alerts.history import AlertCause
from aggregator.alerts.settings import LimitRule
from aggregator.archive import catalogue
from aggregator.archive.formats import iso
from aggregator.archive.outlook import Forecast, outlook
from aggregator.archive.reader import Archive
from aggregator.archive.selection import Selection
from aggregator.reports.averages import ENOUGH
from fedsense.arrays import Floats, Integers
from fedsense.errors import InputError
from fedsense.recovery.forecasting import chance_above
from fedsense.storage.database import transaction
from fedsense.timeline.slots import Step


def check(db: sqlite3.Connection, archive: Archive, rule: LimitRule, now: float) -> None:
    """An alert is resolved once the chance has halved, so that each new forecast can't flap it."""
    assert rule.within is not None
    with archive.connect() as store:
        known = catalogue.sensors(store, rule.signal)
    watched = {s.name for s in known if s.active and (not rule.sensors or s.name in rule.sensors)}
    selection = Selection(rule.signal, sorted(watched) if rule.sensors else ())
    found = outlook(archive, selection)
    step = Step(found.signal.step)
    length = 1 if rule.over is None else max(1, round(rule.over.seconds / step.seconds))
    past: dict[str, dict[int, float]] = defaultdict(dict)
    if length > 1 and found.forecasts:
        first = step.slot(min(forecast.issued for forecast in found.forecasts)) - length
        for run in archive.read(archive.resolve(selection._replace(start=step.start(first)))):
            past[run.sensor].update(zip(run.time, run.value, strict=True))
    chances: dict[str, tuple[float, int]] = {}
    for forecast in found.forecasts:
        ends, means = _rolling(forecast, past[forecast.sensor], step, length)
        wanted = (ends > now) & (ends <= now + rule.within.seconds) & ~np.isnan(means[0])
        if forecast.sensor in watched and wanted.any():
            above = chance_above(means[:, wanted], rule.level)
            chance = above if rule.side == "above" else 1 - above
            chances[forecast.sensor] = chance.max(), int(ends[wanted][chance.argmax()])
    with transaction(db):
        firing = {a.subject: a for a in history.of_rule(db, "LimitLikely", rule.title, np.inf)}
        for name, (highest, end) in chances.items():
            what = f"{rule.signal} at {name}"
            if name not in firing and highest >= rule.chance:
                message = (
                    f"{f'{rule.name}: ' if rule.name else ''}{what} has a chance of {highest:.0%} "
                    f"to be {rule.side} {rule.level:g} in the {rule.over or step} to {iso(end)}. "
                    "This rests on the forecast."
                )
                finding = AlertCause("LimitLikely", rule.title, name, "forecast", message, now)
                history.fire(db, finding, now)
            elif name in firing and highest < rule.chance / 2:
                how = f"{what} is no longer likely to be {rule.side} {rule.level:g}."
                history.resolve(db, firing[name], how, now, now)
        for name in firing.keys() - watched:
            history.resolve(db, firing[name], f"{name} is no longer watched.", now, now)
    if unknown := set(rule.sensors) - watched:
        raise InputError(f"{rule.signal} has no sensor called {min(unknown)!r}")


def _rolling(
    forecast: Forecast, past: dict[int, float], step: Step, length: int
) -> tuple[Integers, Floats]:
    """The end of each slot to come, and the (3, slots) mean of the `length` slots up to it.

    A forecast's errors are taken to go together, so its interval's ends are averaged too.
    """
    first = step.slot(forecast.issued)
    stride = step.slot(forecast.time[1]) - first if forecast.time[1:] else 1
    ahead = np.repeat([forecast.value, forecast.low, forecast.high], stride, axis=1)
    before = [past.get(step.start(slot), np.nan) for slot in range(first - length + 1, first)]
    slots = np.hstack([np.zeros((3, 1)), np.tile(before, (3, 1)), ahead])
    sums, counts = np.nancumsum(slots, axis=1), np.cumsum(~np.isnan(slots[0]))
    count = counts[length:] - counts[:-length]
    means = (sums[:, length:] - sums[:, :-length]) / np.where(
        count >= ENOUGH * length, count, np.nan
    )
    return np.array([step.start(first + n + 1) for n in range(ahead.shape[1])]), means
