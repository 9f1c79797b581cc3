"""A model's beginning: from nothing, or carried over from another window and other stations."""

from collections.abc import Sequence
from math import isqrt

import numpy as np
from msgspec.structs import replace

from fedsense.arrays import Flags, Integers
from fedsense.readings.stations import Station
from fedsense.recovery.auto.dynamics import Dynamics
from fedsense.recovery.auto.kriging import krige, leading_modes, smooth_kernel
from fedsense.recovery.auto.learning import borrow
from fedsense.recovery.auto.model import (
    AutoModel,
    PeerBaseline,
    PreviousFit,
    RecentHours,
    Round,
    SensorParameters,
    SlotParameters,
    choose_periods,
)
from fedsense.recovery.auto.residuals import SEED_PARAMETERS
from fedsense.recovery.auto.warp import Warp
from fedsense.recovery.peers import choose_peers
from fedsense.timeline.window import Window

_COLD: tuple[Round, ...] = ("survey", "seed", *("learn",) * 7)
_WARM = _COLD[:4]
_COLD_AND_LONG: tuple[Round, ...] = ("survey", "seed", "sketch", "sketch", *("learn",) * 4)
_LONG = 1500  # slots; a longer window settles sooner, and its first rounds can be rough
_LARGEST_RANK = 40
_LARGEST_BAND = 60_000_000  # numbers in the server's banded matrix
_UNANCHORED = 30.0  # the pace of a first slot that nothing is known to precede
_LONGEST_FORECAST = 200


def start(
    stations: Sequence[Station],
    window: Window,
    *,
    nonnegative: bool,
    previous: AutoModel | None = None,
) -> AutoModel:
    """With a `previous` model that saw enough, fewer rounds are planned: two on the same window."""
    warm = bool(
        previous
        and previous.learnt_from >= window.slots / 2
        and previous.sensors.known.mean() >= 0.5
    )
    same = previous and (previous.stations, previous.window) == (tuple(stations), window)
    if previous and previous.prior and warm and same:
        return replace(
            previous,
            plan=("screen", "learn"),
            nonnegative=nonnegative,
            verdicts=None,
            posterior_variance=None,
        )
    count, slots = len(stations), window.slots
    rank = max(1, min(count // 2, _LARGEST_RANK, isqrt(_LARGEST_BAND // (3 * slots))))
    periods = choose_periods(window)
    plan = _COLD_AND_LONG if slots > _LONG else _COLD
    warp, earlier, covariance = Warp(), None, smooth_kernel(stations)
    terms, parameters = (
        np.zeros((count, 1 + 2 * len(periods))),
        np.tile(SEED_PARAMETERS, (count, 1)),
    )
    sensors = SensorParameters(
        terms, parameters, np.ones(count), np.ones(count), np.ones(count), np.zeros(count, bool)
    )
    if previous is not None and previous.learnt_from:
        warp, sensors = previous.warp, _carry_sensors(previous, stations)
        loadings, own = sensors.factors[:, : previous.rank], sensors.residual_parameters[:, 1]
        learnt = loadings @ loadings.T + np.diag(own)
        sizes = np.sqrt(np.diag(learnt))
        # Fit after fit, a series that one calm window had no use for would be lost for good.
        covariance = 0.6 * learnt + 0.4 * covariance * np.outer(sizes, sizes)
        terms[:, 0] = sensors.factors[:, previous.rank]
        earlier = PreviousFit(
            np.delete(sensors.factors, previous.rank, axis=1), terms[:, 0], sensors.known
        )
        if warm and sensors.known.mean() >= 0.5:
            plan = _WARM
    ones = np.ones(slots, np.float32)
    pace = np.where(np.arange(slots) == 0, np.float32(_UNANCHORED), ones)
    return AutoModel(
        tuple(stations),
        window,
        nonnegative,
        plan,
        learnt_from=0,
        warp=warp,
        periods=periods,
        sensors=replace(sensors, factors=np.hstack([leading_modes(covariance, rank), terms])),
        slots=SlotParameters(np.zeros((rank, slots), np.float32), pace, ones),
        dynamics=Dynamics.initial(rank),
        history=np.zeros((rank, 2)),
        previous_fit=earlier,
        recent=_carry_recent(previous, stations) if previous else None,
    )


def track(model: AutoModel, stations: Sequence[Station], window: Window) -> AutoModel:
    """Keep the factors and dynamics; start Q from what the model knows or forecasts of `window`."""
    old, length = model.slots, model.window.slots
    # Q from two slots before the model's window to a forecast past its end, and 0 beyond those.
    ahead = int(np.clip(window.stop - model.window.stop, 0, _LONGEST_FORECAST))
    series = np.hstack([model.history, old.latents])
    series = np.hstack([series, model.dynamics.forecast(series[:, -2:], ahead)])
    at = np.arange(window.start - 2, window.stop) - model.window.start
    covered = (at >= -2) & (at < length + ahead)
    latents = (series[:, np.clip(at + 2, 0, length + ahead + 1)] * covered).astype(np.float32)
    nearest = np.clip(at[2:], 0, length - 1)
    distance = np.abs(at[2:] - nearest)
    fading = (0.9 ** np.minimum(distance, 100)).astype(np.float32)
    pace, volatility = old.pace[nearest] ** fading, old.volatility[nearest] ** fading
    pace[at[2:] <= 0] = 1
    pace[0] = max(pace[0], 1) if 0 <= at[2] <= length else _UNANCHORED
    return replace(
        model,
        stations=tuple(stations),
        window=window,
        plan=("smooth",),
        sensors=_carry_sensors(model, stations),
        slots=SlotParameters(latents[:, 2:], pace, volatility),
        history=latents[:, :2],
        prior=None,
        previous_fit=None,
        baseline=_carry_baseline(model, stations),
        recent=_carry_recent(model, stations),
        episodes=_carry_episodes(model, stations, at[2:]),
        verdicts=None,
        posterior_variance=None,
    )


def _old_rows(model: AutoModel, stations: Sequence[Station]) -> Integers:
    """Each station's row in `model`, or -1 if it has joined or moved."""
    rows = {station: row for row, station in enumerate(model.stations)}
    return np.array([rows.get(station, -1) for station in stations])


def _carry_recent(model: AutoModel, stations: Sequence[Station]) -> RecentHours | None:
    if (old := model.recent) is None or tuple(stations) == model.stations:
        return old
    rows, blank_row = _old_rows(model, stations), ((0, 1), (0, 0))
    values, scales = (np.pad(part, blank_row)[rows] for part in (old.values, old.noise_scales))
    return RecentHours(old.stop, values, scales, np.pad(old.reported, blank_row)[rows])


def _carry_episodes(model: AutoModel, stations: Sequence[Station], slots: Integers) -> Flags | None:
    """`slots` are counted from the start of the model's window."""
    if model.episodes is None:
        return None
    columns = np.where((slots >= 0) & (slots < model.window.slots), slots, -1)
    episodes: Flags = np.pad(model.episodes, (0, 1))[np.ix_(_old_rows(model, stations), columns)]
    return episodes


def _carry_baseline(model: AutoModel, stations: Sequence[Station]) -> PeerBaseline | None:
    """A newcomer is taken to be at the region's level, and as unlike its peers as any station."""
    if (old := model.baseline) is None or tuple(stations) == model.stations:
        return old
    rows = _old_rows(model, stations)
    fields = model.field(_carry_sensors(model, stations).factors)
    levels, scatters = np.append(old.levels, 0), np.append(old.scatters, old.scatters.max())
    return PeerBaseline(choose_peers(stations, fields), levels[rows], scatters[rows])


def _carry_sensors(model: AutoModel, stations: Sequence[Station]) -> SensorParameters:
    """The rows of `stations`. One that has joined or moved takes after its neighbours."""
    old = model.sensors
    if tuple(stations) == model.stations:
        return old
    index = {station: row for row, station in enumerate(model.stations)}
    everyone = [*model.stations, *(station for station in stations if station not in index)]
    index = {station: row for row, station in enumerate(everyone)}
    joined = len(everyone) - len(model.stations)
    sensors = SensorParameters(
        np.pad(old.factors, ((0, joined), (0, 0)), mode="mean"),
        np.pad(old.residual_parameters, ((0, joined), (0, 0)), mode="median"),
        np.pad(old.spreads, (0, joined), mode="maximum"),
        np.pad(old.factor_variances, (0, joined), mode="maximum"),
        np.pad(old.signal_shares, (0, joined), mode="median"),
        np.pad(old.known, (0, joined)),
    )
    if joined and old.known.any():
        sensors = borrow(
            sensors, *krige(everyone, sensors.factors, 0 * sensors.factors, sensors.known)
        )
    return sensors.take(np.array([index[station] for station in stations]))
