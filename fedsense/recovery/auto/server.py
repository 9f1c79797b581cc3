"""The aggregator's step: solve for Q from the values and the sensors' fits, then learn from it."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from fedsense.arrays import Flags, Floats
from fedsense.errors import ProtocolError
from fedsense.recovery.auto.dynamics import blur
from fedsense.recovery.auto.learning import adopt, learn, set_prior
from fedsense.recovery.auto.messages import Fit, Row, Shared, pack_draws
from fedsense.recovery.auto.model import (
    LARGEST,
    AutoModel,
    SensorParameters,
    SlotParameters,
    cycles,
    pack_variances,
)
from fedsense.recovery.auto.posterior import Posterior
from fedsense.recovery.auto.residuals import LARGEST_VARIANCE, Residuals, variogram, within_bounds
from fedsense.recovery.auto.screening import screen
from fedsense.recovery.auto.sensor import first_fit
from fedsense.recovery.auto.warp import quantile
from fedsense.recovery.solver import Observed

_DRAWN_SLOTS = 600  # a shorter window needs more than one draw to average over
_MOST_DRAWS = 16  # bounds the cost of tracking
_FINAL_DRAWS = 12  # more, for the intervals: their widths are then right to about a fifth
_LARGEST_SURPRISE = 12.0  # 3.5 standard deviations, so that one wild value can't set the volatility
# Rounds stop once the residuals change by less than a tenth, if most sensors have so many exact
# values. On held-back readings of four pollutants, further rounds then gained under 1%.
_SETTLED, _PLENTY = 0.1, 1200
# A few days of noisy values teach all that they can in four rounds. On held-back readings of five
# signals, seven erred as much to within 1%.
_YOUNG, _YOUNG_ROUNDS = 200, 4


def tasks(model: AutoModel, observed: Observed) -> tuple[Shared | None, dict[str, Row]]:
    if model.plan[0] not in ("sketch", "learn") or (prior := model.prior) is None:
        return None, {}
    sensors, used = model.sensors, screen(model, observed)[1].used
    latents, (draws, sizes) = model.slots.latents, pack_draws(prior.draws)
    if model.plan[0] == "sketch":
        latents, draws = latents + prior.draws[0], draws[:0]
    shared = Shared(
        model.window,
        model.periods,
        model.warp,
        latents.astype(np.float16),
        draws,
        sizes,
        model.slots.volatility.astype(np.float16),
        quantile(sensors.residual_parameters, 0.5),
    )
    return shared, {
        station.sensor: Row(used[row], sensors.factors[row], prior.means[row], prior.variances[row])
        for row, station in enumerate(model.stations)
        if used[row].any()
    }


def check(model: AutoModel, fit: Fit) -> None:
    columns = model.sensors.factors.shape[1]
    if not (
        _within(fit.factor, columns, -LARGEST, LARGEST)
        and _within(fit.variances, columns, 0, LARGEST_VARIANCE)
        and within_bounds(fit.residual_parameters)
    ):
        raise ProtocolError("malformed", "the fit is not one for this round's model")


def _within(array: Floats, size: int, low: float, high: float) -> bool:
    return array.shape == (size,) and bool(((array >= low) & (array <= high)).all())


def server_step(model: AutoModel, observed: Observed, fits: Mapping[str, Fit]) -> AutoModel:
    stage, plan = model.plan[0], model.plan[1:]
    model, verdicts = screen(model, observed)
    if stage == "survey" and model.window.slots <= _YOUNG and _is_noisy(observed, verdicts.used):
        plan = plan[: 1 + _YOUNG_ROUNDS]
    if stage in ("survey", "screen"):
        return replace(model, plan=plan if verdicts.used.any() else ("smooth",))
    used = verdicts.used & np.isfinite(observed.values)
    warped = model.warp.apply(np.where(used, observed.values, 0.0))
    noise = model.warp.noise_variance(model.field(model.sensors.factors), observed.noise_scales)
    heard = np.flatnonzero(used.any(axis=1)).tolist()
    if stage == "seed":
        basis = cycles(model.window, model.periods)
        loadings = model.sensors.factors[:, : model.rank]
        rows = {r: first_fit(loadings[r], basis, warped[r], used[r], noise[r]) for r in heard}
    else:
        rows = {r: fits[name] for r in heard if (name := model.stations[r].sensor) in fits}
    before = model.sensors
    model, variances = adopt(replace(model, plan=plan, prior=None), rows, used, noise)
    is_plenty = 2 * ((used & (noise == 0)).sum(axis=1) > _PLENTY).sum() > len(used)
    if stage == "learn" and is_plenty and _has_settled(before, model.sensors):
        model = replace(model, plan=())
    model, draws = _solve_latents(model, variances, warped, used, noise)
    if stage != "smooth":
        if used.any():
            model, draws, variances = learn(model, draws, variances, used)
        model = set_prior(model, draws, variances, seeded=stage == "seed")
    return _compact(model)


def _is_noisy(observed: Observed, used: Flags) -> bool:
    return bool((observed.noise_scales[used] > 0).all())


def _has_settled(before: SensorParameters, after: SensorParameters) -> bool:
    """Whether a round has hardly changed how much the field leaves unexplained."""
    old, new = (variogram(sensors.residual_parameters, 3) for sensors in (before, after))
    return bool(np.abs(np.log(new / old)).mean() < _SETTLED)


def _solve_latents(
    model: AutoModel, variances: Floats, warped: Floats, used: Flags, noise: Floats
) -> tuple[AutoModel, Floats]:
    """The model with a new Q, pace and volatility, and draws of the error of that Q."""
    sensors, slots, rank, length = model.sensors, model.slots, model.rank, model.window.slots
    loadings, latents = sensors.factors[:, :rank].astype(float), slots.latents.astype(float)
    residuals = Residuals(sensors.residual_parameters, used, slots.volatility, noise)
    posterior = Posterior(loadings, variances[:, :rank], residuals, model.dynamics, slots.pace)
    targets = warped - sensors.factors[:, rank:] @ cycles(model.window, model.periods)
    steps = 2 if model.plan else 4 if length > _DRAWN_SLOTS else 20
    latents = posterior.solve(targets, latents, model.history, residuals, steps)
    left = targets - loadings @ latents
    surprises = residuals.weigh(left) ** 2
    if model.finished and noise.any():
        reweighed = Residuals(
            sensors.residual_parameters, used, slots.volatility, residuals.likely_noise(left)
        )
        latents = posterior.solve(targets, latents, model.history, reweighed, steps=4)
    latents = np.clip(latents, -LARGEST, LARGEST)

    few = min(-(-_DRAWN_SLOTS // length), _MOST_DRAWS)
    draws = posterior.draw(few + model.finished * _FINAL_DRAWS, seed=abs(model.window.start))
    # Q has been fitted to the residuals, so they understate themselves by Q's own error.
    hidden = (residuals.weigh(loadings @ draws[:few]) ** 2).mean(axis=0)
    information = posterior.information + 1e-12
    surprises = np.minimum(surprises / information, _LARGEST_SURPRISE) + hidden / information
    pace = model.dynamics.measure_pace(latents, draws[:few], model.history)
    pace[:2] = slots.pace[:2]
    volatility = _volatility(slots, surprises.sum(axis=0), used)
    model = replace(model, slots=SlotParameters(latents, pace, volatility))
    if model.finished:
        variance = _field_variance(loadings, residuals, draws)
        model = replace(model, posterior_variance=pack_variances(variance))
    return model, draws[:few]


def _volatility(slots: SlotParameters, surprises: Floats, reported: Flags) -> Floats:
    """Scale the volatility by the local mean of the `surprises`, which is 1 when it is right."""
    counts = blur(1.0 * reported.sum(axis=0), 5)
    sizes = blur(np.maximum(surprises, 0), 5)
    volatility: Floats = np.clip((slots.volatility * sizes + 4) / (counts + 4), 1e-2, 1e2)
    return volatility


def _field_variance(loadings: Floats, residuals: Residuals, draws: Floats) -> Floats:
    """(stations, slots): the variance of the part of the field's error that no residual absorbs."""
    variance = np.zeros((len(loadings), draws.shape[2]))
    for batch in np.array_split(draws, 1 + draws.size // 200_000):  # to bound the memory
        errors = loadings @ batch
        variance += ((errors - residuals.smooth(errors)) ** 2).sum(axis=0) / len(draws)
    return variance


def _compact(model: AutoModel) -> AutoModel:
    """Single precision halves what is stored."""
    slots = model.slots
    latents, pace, volatility = (
        a.astype(np.float32) for a in (slots.latents, slots.pace, slots.volatility)
    )
    return replace(
        model,
        slots=replace(slots, latents=latents, pace=pace, volatility=volatility),
        sensors=replace(model.sensors, factors=model.sensors.factors.astype(np.float32)),
    )
