"""The default solver's model, which the aggregator keeps. Values are on the warped scale."""

from functools import lru_cache
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from fedsense.arrays import Flags, Floats, Integers
from fedsense.readings.stations import Station
from fedsense.recovery.auto.dynamics import Dynamics
from fedsense.recovery.auto.warp import Warp
from fedsense.timeline.window import Window

Round = Literal["survey", "screen", "seed", "sketch", "learn", "smooth"]
"""`survey` screens the values and finds the warp, and `screen` keeps the warp as it is. `seed`
finds a first Q, `learn` improves everything, and `smooth` Q alone. `sketch` is a quicker `learn`,
in which the sensors fit one draw of Q rather than average over its errors."""

LARGEST = 1e4
"""No entry of P or Q is larger."""

_DAY, _WEEK, _YEAR = 86_400, 604_800, 31_556_952


class SensorParameters(Struct, frozen=True):
    """What has been learnt of each station, a row each."""

    factors: Floats
    """(stations, columns): P. The columns multiply Q, then 1, then the cycles."""
    residual_parameters: Floats
    """(stations, 3): see residuals.py."""
    spreads: Floats
    """(stations,): about the standard deviation of the values."""
    factor_variances: Floats
    """(stations,): the variance that the factor's uncertainty adds to the field."""
    signal_shares: Floats
    """(stations,): the share of the residuals that is not privacy noise, from 0 to 1."""
    known: Flags
    """(stations,): whether the factor comes from the sensor, rather than from its neighbours."""

    def take(self, rows: Integers) -> "SensorParameters":
        """A copy of these `rows`."""
        return SensorParameters(*(array[rows] for array in astuple(self)))


class SlotParameters(Struct, frozen=True):
    """What has been learnt of each slot, along the last axis."""

    latents: Floats
    """(rank, slots): Q."""
    pace: Floats
    """(slots,): see dynamics.py."""
    volatility: Floats
    """(slots,): see residuals.py."""


class FactorPrior(Struct, frozen=True):
    """What a sensor needs to fit its factor."""

    means: Floats
    """(stations, columns): each factor as its neighbours predict it."""
    variances: Floats
    """(stations, columns): the variance of that prediction."""
    draws: Floats
    """(draws, rank, slots): errors that Q might have."""


class PreviousFit(Struct, frozen=True):
    """What the previous fit knew, kept through this one for the sensors that miss it."""

    patterns: Floats
    """(stations, any): the old factors, less their levels."""
    levels: Floats
    """(stations,)."""
    silent: Flags
    """(stations,): known then, and not yet heard in this fit."""


class PeerBaseline(Struct, frozen=True):
    """How each station usually stands beside its peers."""

    peers: Integers
    """(stations, peers): their rows."""
    levels: Floats
    """(stations,): its usual height above the region's median."""
    scatters: Floats
    """(stations,): its usual distance from its peers' median, as a standard deviation."""


class RecentHours(Struct, frozen=True):
    """The last few days' hourly means: a stuck sensor can't be told from a few tracked slots."""

    stop: int
    """The hour after the last."""
    values: Floats
    """(stations, hours), in the readings' unit, and 0 in gaps."""
    noise_scales: Floats
    reported: Flags


class Verdicts(Struct, frozen=True):
    """(stations, slots): what screening made of each value."""

    faulty: Flags
    """It is impossible, on another scale, or stuck."""
    lasting: Flags
    """It is neither faulty nor a lone spike, so it bears on its station's gaps."""
    used: Flags
    """It is also in no local episode, so it goes into the field."""


class AutoModel(Struct, frozen=True):
    """One region's model of one window, at some round of its fit."""

    stations: tuple[Station, ...]
    window: Window
    nonnegative: bool
    plan: tuple[Round, ...]
    """This round and those to come."""
    learnt_from: int
    """How many slots the last fit had values for."""
    warp: Warp
    periods: tuple[float, ...]
    """Of the cycles, in seconds."""
    sensors: SensorParameters
    slots: SlotParameters
    dynamics: Dynamics
    history: Floats
    """(rank, 2): Q just before the window."""
    zero_is_usual: bool = False
    """As it is for rain or sunshine, so that a run of zeros is no sign of a stuck sensor."""
    prior: FactorPrior | None = None
    previous_fit: PreviousFit | None = None
    baseline: PeerBaseline | None = None
    recent: RecentHours | None = None
    episodes: Flags | None = None
    """(stations, slots): the values in local episodes, as far as they have been found."""
    verdicts: Verdicts | None = None
    posterior_variance: Integers | None = None
    """(stations, slots), once finished: of the field, as `pack_variances` writes it."""

    @property
    def finished(self) -> bool:
        return not self.plan

    @property
    def rank(self) -> int:
        return len(self.history)

    def row(self, sensor: str) -> int:
        return [station.sensor for station in self.stations].index(sensor)

    def field(self, factors: Floats) -> Floats:
        """(..., slots): the field at sensors with these `factors` (..., columns)."""
        rank = self.rank
        moving = factors[..., :rank].astype(float) @ self.slots.latents
        field: Floats = moving + factors[..., rank:] @ cycles(self.window, self.periods)
        return field


def choose_periods(window: Window) -> tuple[float, ...]:
    """The day (or else the week) and the year, with harmonics, where the window can show them."""

    def harmonics(period: int) -> list[float]:
        repeats = window.slots * window.step_seconds >= 3.9 * period
        return [period / n for n in (1, 2, 3) if repeats and period / n > 2.1 * window.step_seconds]

    return (*(harmonics(_DAY) or harmonics(_WEEK)), *harmonics(_YEAR))


@lru_cache(maxsize=4)
def cycles(window: Window, periods: tuple[float, ...]) -> Floats:
    """(1 + 2 * periods, slots): ones, then a cosine and a sine for each period."""
    seconds = np.arange(window.start, window.stop) * float(window.step_seconds)
    angles = 2 * np.pi * (seconds / np.array(periods)[:, None] % 1)
    return np.vstack([np.ones(window.slots), np.cos(angles), np.sin(angles)])


def pack_variances(variances: Floats) -> Integers:
    """Variances from about 1e-10 to 1e4 in a byte each, to within 7%."""
    steps: Floats = np.clip(8 * np.log(variances + 1e-12) + 182, 0, 255)
    return steps.round().astype(np.uint8)


def unpack_variances(packed: Integers) -> Floats:
    return np.exp((packed - 182.0) / 8)
