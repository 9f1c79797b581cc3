"""The health of one region's sensors."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.readings.stations import Station
from fedsense.recovery.health import contrasts
from fedsense.recovery.health.calibration import gain_and_offset
from fedsense.recovery.health.drift import Drift, find_drifts
from fedsense.recovery.health.report import Finding, GainAndOffset, Health, Problem
from fedsense.recovery.health.sudden import Spell, find_sudden
from fedsense.recovery.hourly import hourly_means, slots_per_hour
from fedsense.recovery.peers import choose_peers, median
from fedsense.recovery.solver import Observed
from fedsense.timeline.window import Window

_BASELINE_DAYS, _MOST_DAYS = 42, 400  # a baseline longer than a month gained nothing
_CALIBRATION_DAYS = 28  # whole weeks, so that each weekday counts alike
_NEAREST_ANCHORS = 3  # the fewest whose median one sick station can't move

# In log ratios. With what drift.py adds for unsteady days, the first comes to a gain of about 1.35.
_LEAST_GAIN, _LEAST_DAMPING = 0.19, 0.6
# In weekly spreads. The first comes to 1.5 degrees in Beijing, where sound thermometers pass it
# less than once a year. No weather parts neighbours by the second, but Fahrenheit does.
_LEAST_OFFSET, _ANOTHER_UNIT = 0.3, 3.0
_UNIT_RATIO = 5.0


def history(step_seconds: float, stop: int, current: Iterable[Finding] = ()) -> Window:
    """The window to assess, up to slot `stop`. It reaches back to before the `current` findings."""
    day = max(1, round(86_400 / step_seconds))
    first = min([stop, *(finding.since for finding in current)]) - _BASELINE_DAYS * day
    first = max(first, stop - _MOST_DAYS * day)
    return Window(first, stop - first, step_seconds)


def assess(
    stations: Sequence[Station], window: Window, observed: Observed, *, nonnegative: bool
) -> Health:
    """Every problem in the `window`, and each sensor's gain and offset at its end."""
    each = slots_per_hour(window)
    hours = max(1, round(86_400 / (each * window.step_seconds)))
    hourly = hourly_means(observed._replace(values=np.clip(observed.values, -1e30, 1e30)), window)
    peers = choose_peers(stations, hourly.values)
    spells, faulty = find_sudden(hourly, peers, nonnegative)
    sound = np.where(faulty, np.nan, hourly.values)

    private = hourly.noise_scales.max(axis=1) > 0
    anchors = ~private & ~np.isnan(sound).all(axis=1) & private.any()
    nearest = choose_peers(stations, sound, among=anchors)[:, :_NEAREST_ANCHORS]
    judged: Flags = np.zeros(len(stations), bool)
    if window.step_seconds <= 86_400:  # A week of longer steps would take the seasons for drift.
        drifts, judged = _drifts(sound, hours, np.hstack([peers, nearest]), anchors, nonnegative)
        spells += drifts

    def slot(hour: int) -> int:
        return max((window.start // each + hour) * each, window.start)

    findings = (
        Finding(
            stations[row].sensor, problem, slot(first), None if stop is None else slot(stop), text
        )
        for row, problem, first, stop, text in spells
    )
    first = max(sound.shape[1] - _CALIBRATION_DAYS * hours, 0)
    return Health(
        tuple(station.sensor for station in stations),
        tuple(sorted(findings, key=lambda finding: (finding.sensor, finding.since))),
        dict(_calibrations(stations, hourly.values, sound, spells, first, peers, nearest)),
        tuple(station.sensor for station, ok in zip(stations, judged, strict=True) if not ok),
    )


def _drifts(
    sound: Floats, hours: int, peers: Integers, anchors: Flags, nonnegative: bool
) -> tuple[list[Spell], Flags]:
    days = contrasts.by_day(sound, hours)
    padding = days[0].size - sound.shape[1]

    def spell(drift: Drift, problem: Problem, change: str) -> Spell:
        stop = None if drift.stop is None else drift.stop * hours - padding
        evidence = f"against its neighbours, it {change}"
        return Spell(drift.row, problem, max(drift.first * hours - padding, 0), stop, evidence)

    spells = []
    if nonnegative:
        drifts, judged = find_drifts(contrasts.ratios(days, peers), peers, anchors, _LEAST_GAIN)
        for drift in drifts:
            gain, least, most = np.exp([drift.shift, -drift.limit, drift.limit])
            change = f"reads {gain:.2g} times what it used to; {least:.2g} to {most:.2g} is normal"
            spells.append(
                spell(drift, "unit" if abs(drift.shift) > np.log(_UNIT_RATIO) else "gain", change)
            )
        return spells, judged
    spread = contrasts.weekly_spread(days)
    differences = contrasts.differences(days, peers, spread)
    drifts, judged = find_drifts(differences, peers, anchors, _LEAST_OFFSET, _ANOTHER_UNIT)
    for drift in drifts:
        moved, most = drift.shift * spread, drift.limit * spread
        change = f"has moved by {moved:+.3g}; up to {most:.2g} either way is normal"
        spells.append(
            spell(drift, "unit" if abs(drift.shift) > _ANOTHER_UNIT else "offset", change)
        )
    swings = contrasts.ratios(contrasts.swings(days), peers)
    for drift in find_drifts(swings, peers, anchors, _LEAST_DAMPING)[0]:
        if drift.shift < 0:
            spells.append(
                spell(
                    drift,
                    "damped",
                    f"swings {np.exp(drift.shift):.2g} times as far in a day as it used to",
                )
            )
    return spells, judged


def _calibrations(
    stations: Sequence[Station],
    values: Floats,
    sound: Floats,
    spells: Sequence[Spell],
    first: int,
    peers: Integers,
    anchors: Integers,
) -> Iterator[tuple[str, GainAndOffset]]:
    """From hour `first`, or from when the sensor last fell sick or was mended, if that is later."""
    references, starts, sound = sound.copy(), np.full(len(values), first), sound.copy()
    for row, problem, since, stop, _ in spells:
        references[row, since:stop] = np.nan
        starts[row] = max(starts[row], since if stop is None else stop)
        if problem == "unit" and stop is None:
            sound[row, since:] = values[row, since:]
    for row, station in enumerate(stations):
        for rows, anchored in ((anchors[row], True), (peers[row], False)):
            rows, recent = rows[rows != row], slice(starts[row], None)
            if fit := gain_and_offset(sound[row, recent], median(references[rows, recent].T)):
                against = tuple(stations[other].sensor for other in rows)
                yield station.sensor, GainAndOffset(*fit, against, anchored)
                break
