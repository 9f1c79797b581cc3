"""A forecast by regressing the change over each lead h on how things stand now.

    z[t + h] - z[t] = b_h . (how far z lies from its usual cycle and from its recent means,
                             how z went on from this hour in earlier cycles,
                             how the other signals have been moving)

The stations share the coefficients. A term comes once for the region and once for the station's
departure from it. With every coefficient at 0 the forecast is the last value, which is what the
ridge leans to. The fit minimises absolute error, so the forecast is a median.
"""

from math import ceil

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.recovery.auto.warp import quantile
from fedsense.recovery.forecasting.cycles import USUAL, anomalies, cyclic_mean
from fedsense.recovery.series import fading_mean, least_deviations

# These were chosen on the validation months of Beijing Multi-Site.
_ROWS = 3_000  # of the past, sampled to fit on
_CYCLE_MEMORIES = (1, 5, USUAL)
# The ridge for each kind of term. It is multiplied by the lead over the history's length, since
# that history holds about one independent example for each lead's worth of slots.
_OWN_RIDGE, _REGION_RIDGE, _CYCLE_RIDGE, _OTHERS_RIDGE = 1.2, 5.0, 1.2, 36.0
_OVERFIT = 4.0  # times the same ratio: how much a fit's own errors understate those to come

_FEWEST_ROWS = 20  # to fit a lead on: about as many as there are terms
_UNFITTED_REACH = 2.5  # mean absolute changes: a little over the 90% of a normal or Laplace change


def regress(
    series: Floats, known: Flags, drivers: Floats, periods: list[int], horizon: int
) -> Floats:
    """(3, stations, horizon): the change from the last slot of `series` (stations, slots), and how
    far below and above that its 90% interval reaches.

    Only `known` cells are learnt from. `periods` has the cycle in slots, and perhaps a longer one.
    """
    count, terms, swings = series.shape[1], _Terms(series, drivers, periods), _swings(series)
    rows, slots = np.nonzero(known[:, terms.settled :])
    sample = np.random.default_rng(0).permutation(len(rows))[:_ROWS]
    rows, slots = rows[sample], slots[sample] + terms.settled
    standing, fits = terms.standing(rows, slots), {}
    for lead in _leads(min(horizon, (count - terms.settled) // 3)):
        usable = (slots + lead < count) & known[rows, np.minimum(slots + lead, count - 1)]
        if usable.sum() >= _FEWEST_ROWS:
            at, ratio = (rows[usable], slots[usable]), lead / count
            design = np.hstack([standing[usable], terms.cyclic(*at, lead)])
            change = series[at[0], at[1] + lead] - series[at]
            fitted = least_deviations(design, change, np.ones(len(change)), terms.ridge * ratio, 3)
            errors = (change - design @ fitted) / swings[at]
            errors *= 1 + _OVERFIT * ratio + len(fitted) / len(change)
            fits[lead] = np.append(fitted, [-quantile(errors, 0.05), quantile(errors, 0.95)])
    fits = fits or {1: np.append(np.zeros(len(terms.ridge)), [_UNFITTED_REACH] * 2)}

    leads, now = (
        np.arange(1, horizon + 1),
        (np.arange(len(series)), np.full(len(series), count - 1)),
    )
    fitted = np.array([np.interp(leads, list(fits), own) for own in np.transpose([*fits.values()])])
    cyclic = np.array([terms.cyclic(*now, lead) for lead in leads.tolist()])
    change = terms.standing(*now) @ fitted[: standing.shape[1]]
    change += np.einsum("hsk,kh->sh", cyclic, fitted[standing.shape[1] : -2])
    # Past the longest lead that the history can show, the error grows as a random walk's does.
    growth = np.sqrt(np.maximum(leads / max(fits), 1))
    return np.array([change, *(np.maximum(fitted[-2:, None], 0) * growth * swings[:, -1:])])


class _Terms:
    """The regression's terms at any cells of `series`, each from what came before that cell."""

    def __init__(self, series: Floats, drivers: Floats, periods: list[int]) -> None:
        count, (cycle, *longer) = series.shape[1], periods
        self.settled = min(2 * max(cycle, 4), count // 4)  # the slots in which the means start up
        both = np.vstack([series, series.mean(axis=0)])
        anomaly = anomalies(both, cycle)
        self._cycles = [(cycle, cyclic_mean(both, cycle, memory)) for memory in _CYCLE_MEMORIES]
        self._cycles += [(period, cyclic_mean(anomaly, period, 4)) for period in longer]
        memories = [1.5, 4, max(2 * cycle / 3, 8), max(4 * cycle, 32)]
        self._states = np.array([anomaly, *(anomaly - fading_mean(anomaly, m) for m in memories)])
        self._drivers = drivers
        if len(drivers):
            moving, memories = anomalies(drivers, cycle), [max(cycle / 4, 2), max(2 * cycle, 8)]
            self._drivers = np.vstack([moving - fading_mean(moving, m) for m in memories])
        self.ridge = np.repeat(
            [_OWN_RIDGE, _REGION_RIDGE, _OTHERS_RIDGE, _CYCLE_RIDGE],
            [len(self._states), len(self._states), len(self._drivers), 2 * len(self._cycles)],
        )

    def standing(self, rows: Integers, slots: Integers) -> Floats:
        """(cells, terms): those that are the same for every lead."""
        own, region = self._states[:, rows, slots], self._states[:, -1, slots]
        return np.vstack([own - region, region, self._drivers[:, slots]]).T

    def cyclic(self, rows: Integers, slots: Integers, lead: int) -> Floats:
        """(cells, terms): the change over `lead` slots from this point of earlier cycles."""
        terms = []
        for period, means in self._cycles:
            start = slots - period * ceil(lead / period)
            ends = np.maximum(start, 0), np.maximum(start + lead, 0)
            own, region = (means[row, ends[1]] - means[row, ends[0]] for row in (rows, -1))
            terms += [own - region, region]
        return np.transpose(terms)


def _swings(series: Floats) -> Floats:
    """How large each station's changes are just now: between its recent ones and its usual."""
    changes = np.abs(np.diff(series, prepend=series[:, :1]))
    usual = changes.mean(axis=1, keepdims=True) + 1e-12
    swings: Floats = np.sqrt(usual * (0.8 * fading_mean(changes, 24) + 0.2 * usual))
    return swings


def _leads(last: int) -> list[int]:
    """The leads that are fitted, closer together at first. Those between are interpolated."""
    return sorted({round(1 + (last - 1) * (n / 9) ** 1.8) for n in range(10)} if last > 0 else ())
