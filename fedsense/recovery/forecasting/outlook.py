"""The forecast of each kind of quantity, with its intervals and its chance of passing a limit."""

from collections.abc import Callable, Iterable
from math import ceil

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.readings.kinds import from_plain, to_plain
from fedsense.readings.signals import Kind
from fedsense.recovery.auto.warp import Z90, quantile
from fedsense.recovery.forecasting.autoregression import iterate
from fedsense.recovery.forecasting.cycles import DAY, WEEK, cycle_of
from fedsense.recovery.forecasting.regression import regress
from fedsense.recovery.series import PERSISTENCE, Scale, roughly_filled
from fedsense.recovery.solver import Estimate

MOST_AHEAD = 2_000  # slots
_KNEE = 0.8  # of the median, for a skewed signal's scale. Chosen on Beijing Multi-Site's validation
_FEWEST_TO_ITERATE = 72  # slots
_MOST_DRIVERS = 12  # other signals; a bound on the cost, and not tuned


def default_horizon(step_seconds: float) -> int:
    """In slots: a day, but at most 288. For longer steps, 7 days, 4 weeks or 12 months."""
    if step_seconds < DAY:
        return min(ceil(DAY / step_seconds), 288)
    return 7 if step_seconds < WEEK else 4 if step_seconds < 4 * WEEK else 12


def history_needed(step_seconds: float) -> int:
    """The most slots of the past that a forecast uses. It makes do with fewer."""
    return min(max(28 * cycle_of(step_seconds), 1_440), 20_000)


def forecast(
    values: Floats,
    estimate: Floats,
    step_seconds: float,
    horizon: int,
    *,
    nonnegative: bool,
    kind: Kind = "level",
    others: Iterable[Floats] = (),
) -> Estimate:
    """(stations, horizon): the slots that follow `values` (stations, slots), which is NaN in gaps.

    `estimate` is the solver's (3, stations, slots), which stands in for the values, so a silent
    station gets a forecast too, with its estimate's uncertainty added. A station whose estimate
    has NaN gets NaN. `others` are other signals' plain values (any stations, the same slots).
    """
    recent = slice(-history_needed(step_seconds), None)
    estimate = np.asarray(estimate, float)[..., recent]
    result, alive = (
        np.full((3, len(values), horizon), np.nan),
        np.isfinite(estimate).all(axis=(0, 2)),
    )
    if not alive.any():
        return Estimate(*result)
    known, estimate = np.isfinite(values[alive, recent]), estimate[:, alive]
    drivers = _drivers([own[:, recent] for own in others], known.shape[1])

    def ahead(past: Floats) -> Floats:
        return _ahead(past, known, drivers, step_seconds, horizon, trends=kind == "total")

    if kind == "angle":
        result[:, alive] = _angles(estimate, ahead, horizon)
    elif kind == "total":
        result[:, alive] = _totals(estimate, ahead)
    elif kind in ("amount", "rate"):
        result[:, alive] = _showers(estimate[0], horizon)
    else:
        levels = _levels(estimate, ahead)
        result[:, alive] = np.maximum(levels, 0) if nonnegative else levels
    return Estimate(*result)


def chance_above(estimate: Floats, limit: float) -> Floats:
    """The chance of a value above `limit`. Each side of the median is taken as half a normal."""
    from scipy.special import ndtr  # slow to load, and a device has no use for it

    value, low, high = estimate
    spread = np.where(limit >= value, high - value, value - low) / Z90
    sure = np.where(np.isnan(value), np.nan, np.where(value > limit, np.inf, -np.inf))
    return np.asarray(ndtr(np.divide(value - limit, spread, out=sure, where=spread > 0)))


def _ahead(
    past: Floats, known: Flags, drivers: Floats, step_seconds: float, horizon: int, *, trends: bool
) -> Floats:
    """(3, stations, horizon), from an estimate (3, stations, slots) on a plain scale."""
    count, cycle, spreads = past.shape[2], cycle_of(step_seconds), past[0].std(axis=1)
    periods = [cycle if 3 * cycle <= count else 1]
    if step_seconds < DAY and 1 < cycle <= count / 21:  # offices and roads keep to the week
        periods.append(7 * cycle)
    moves = np.zeros((3, len(spreads), horizon))
    if (moving := spreads > 1e-9 * np.abs(past[0]).max()).any():
        series = (past[0] - past[0, :, :1])[moving] / spreads[moving, None]
        own = regress(series, known[moving], drivers, periods, horizon)
        if count >= _FEWEST_TO_ITERATE and not trends:
            own[0] = (own[0] + iterate(series, drivers, periods[0], horizon)) / 2
        moves[:, moving] = own * spreads[moving, None]
    value = past[0, :, -1:] + moves[0]
    below, above = np.hypot(moves[1:], past[1:, :, -1:] - past[0, :, -1:])
    return np.array([value, value - below, value + above])


def _levels(estimate: Floats, ahead: Callable[[Floats], Floats]) -> Floats:
    # A value far beyond all that a station has shown is a plume or a fault, which no fit of the
    # past can follow. The forecast goes on from the value before, and its interval allows for it.
    low, high = (quantile(estimate[0].T, share)[:, None] for share in (0.01, 0.99))
    is_usual = np.abs(2 * estimate[0] - low - high) <= 5 * (high - low)
    latest = np.maximum.accumulate(is_usual * np.arange(is_usual.shape[1]), axis=1)
    latest = np.maximum(latest, is_usual.argmax(axis=1)[:, None])
    excess = estimate[0] - np.take_along_axis(estimate[0], latest, axis=1)
    scale = Scale.of(estimate[0] - excess, _KNEE)
    scaled = ahead(past := scale.apply(estimate - excess))
    # Well past the highest value yet, the scale goes on straight, or it would explode.
    top = np.array(past[0].max() + 1)
    slope = (scale.undo(top + 0.01) - scale.undo(top)) / 0.01
    levels: Floats = scale.undo(np.minimum(scaled, top)) + slope * np.maximum(scaled - top, 0)
    lasting = excess[:, -1:] * PERSISTENCE ** np.arange(1, levels.shape[2] + 1)
    levels[1:] += [np.minimum(lasting, 0), np.maximum(lasting, 0)]
    return levels


def _angles(estimate: Floats, ahead: Callable[[Floats], Floats], horizon: int) -> Floats:
    margin = np.sin(np.radians(np.minimum(estimate[2] - estimate[0], 90))) / np.sqrt(2)
    parts = [
        np.array([own, own - margin, own + margin]) for own in to_plain("angle", estimate[0]).parts
    ]
    return from_plain("angle", list(map(ahead, parts)), np.full((len(margin), horizon), np.nan))


def _totals(estimate: Floats, ahead: Callable[[Floats], Floats]) -> Floats:
    """Without its resets, a total is a series that trends. Resets to come are not foreseen."""
    risen = np.cumsum(np.maximum(np.diff(estimate[0], prepend=estimate[0, :, :1]), 0), axis=1)
    lost = risen - estimate[0]
    totals = np.maximum.accumulate(ahead(estimate + lost) - lost[:, -1:], axis=2)
    return np.asarray(np.maximum(totals, estimate[[0, 1, 0], :, -1:]))


def _showers(amounts: Floats, horizon: int) -> Floats:
    """What followed earlier slots that were wet, or dry, as each station's last one is."""
    wet, result = amounts > 0, np.zeros((3, len(amounts), horizon))
    for lead in range(1, horizon + 1):
        for state in set(wet[:, -1]):
            followed = amounts[:, lead:][wet[:, :-lead] == state]
            followed = followed if len(followed) >= 20 else amounts.ravel()
            ends = [quantile(followed, share) for share in (0.5, 0.05, 0.95)]
            result[:, wet[:, -1] == state, lead - 1] = np.array(ends)[:, None]
    return result


def _drivers(others: list[Floats], count: int) -> Floats:
    """(signals, slots): the mean of each other signal over its stations, if it is mostly there."""
    means = []
    for values in others:
        known = np.isfinite(values)
        if known.any(axis=0).mean() > 0.5 and known[:, -3:].any() and np.nanstd(values) > 0:
            heard = values[known.any(axis=1)]
            means.append(roughly_filled(Scale.of(heard, _KNEE).apply(heard)).mean(axis=0))
    return np.reshape(means[:_MOST_DRIVERS], (-1, count))
