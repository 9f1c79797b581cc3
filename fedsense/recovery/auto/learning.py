"""What the aggregator learns besides Q: the dynamics, and each factor's prior."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from fedsense.arrays import Flags, Floats
from fedsense.recovery.auto.dynamics import fit_dynamics
from fedsense.recovery.auto.kriging import krige
from fedsense.recovery.auto.messages import Fit
from fedsense.recovery.auto.model import (
    LARGEST,
    AutoModel,
    FactorPrior,
    PreviousFit,
    SensorParameters,
    cycles,
)
from fedsense.recovery.auto.residuals import LARGEST_VARIANCE, variogram
from fedsense.recovery.peers import median


def adopt(
    model: AutoModel, fits: Mapping[int, Fit], used: Flags, noise: Floats
) -> tuple[AutoModel, Floats]:
    """The model with the sensors' `fits`, which are by row, and their factors' variances.

    `noise` (stations, slots) is the variance of the privacy noise in their values, once warped.
    """
    new = model.sensors.take(np.arange(len(model.stations)))
    new, variances = replace(new, factors=new.factors.astype(float)), np.zeros(new.factors.shape)
    for row, fit in fits.items():
        new.factors[row], variances[row] = fit.factor, fit.variances
        new.residual_parameters[row] = fit.residual_parameters
        new.factor_variances[row], new.known[row] = fit.variances.sum(), True
    if rows := list(fits):
        typical = (
            median(np.where(used, noise / model.slots.volatility, np.nan)[rows])
            if noise.any()
            else 0
        )
        new.signal_shares[rows] = 1 / (
            1 + typical / variogram(new.residual_parameters[rows], 2)[:, 0]
        )
    if (earlier := model.previous_fit) is not None:
        silent = earlier.silent.copy()
        silent[rows] = False
        earlier = replace(earlier, silent=silent)
    return replace(model, sensors=new, previous_fit=earlier), variances


def learn(
    model: AutoModel, draws: Floats, variances: Floats, reported: Flags
) -> tuple[AutoModel, Floats, Floats]:
    """Refit the dynamics, after a change of basis that leaves the field as it is.

    The new Q is free of the cycles, has unit covariance, and leads with what matters most, so that
    treating its series and P's columns as independent loses little. `draws` and the factors'
    `variances` are returned in the new basis.
    """
    rank, slots, sensors = model.rank, model.slots, model.sensors
    basis, loadings = cycles(model.window, model.periods), sensors.factors[:, :rank]
    cyclic = np.linalg.lstsq(basis.T, slots.latents.T, rcond=1e-3)[0].T
    latents = slots.latents - cyclic @ basis
    covariance = latents @ latents.T + (draws @ draws.swapaxes(1, 2)).mean(axis=0)
    # A few imagined slots keep a short window from collapsing any of the series.
    imagined = min(rank, 100 / model.window.slots)
    covariance += np.eye(rank) * (imagined + 1e-9 * covariance.max())
    root = np.linalg.cholesky(covariance / (model.window.slots + imagined))
    signal = loadings @ root / np.sqrt(variogram(sensors.residual_parameters, 3))
    forth = root @ np.linalg.eigh(signal.T @ signal)[1][:, ::-1]
    forth *= np.copysign(1, np.diag(forth))
    back = np.linalg.inv(forth)
    latents, draws = back @ latents, back @ draws
    factors = np.hstack([loadings @ forth, sensors.factors[:, rank:] + loadings @ cyclic])
    variances = np.hstack([variances[:, :rank] @ forth**2, variances[:, rank:]])

    counts = reported.sum(axis=0)
    volatility = slots.volatility / np.exp(np.average(np.log(slots.volatility), weights=counts))
    model = replace(
        model,
        learnt_from=int(np.count_nonzero(counts)),
        dynamics=fit_dynamics(latents, draws, slots.pace),
        history=np.zeros((rank, 2)),
        sensors=replace(sensors, factors=np.clip(factors, -LARGEST, LARGEST)),
        slots=replace(slots, latents=np.clip(latents, -LARGEST, LARGEST), volatility=volatility),
    )
    return model, draws, variances


def set_prior(model: AutoModel, draws: Floats, variances: Floats, *, seeded: bool) -> AutoModel:
    """Add the next round's prior, and give each unknown sensor its neighbours' factor."""
    sensors, rank, earlier = model.sensors, model.rank, model.previous_fit
    heard = sensors.known if earlier is None else sensors.known & ~earlier.silent
    if not heard.any():
        return model
    means, spreads = krige(model.stations, sensors.factors, variances, heard)
    sensors = borrow(sensors, means, spreads)
    if earlier is not None and earlier.silent.any():
        sensors = _recall(sensors, earlier, heard, rank)
    if seeded:  # The first factors are smooth by construction, not on evidence.
        spreads[:, :rank] += 0.3 * (sensors.factors[:, :rank] ** 2).mean(axis=0)
    prior = FactorPrior(*(a.astype(np.float32) for a in (means, spreads + 1e-8, draws)))
    return replace(model, sensors=sensors, prior=prior)


def _recall(
    sensors: SensorParameters, earlier: PreviousFit, heard: Flags, rank: int
) -> SensorParameters:
    """Make each silent sensor the same blend of the `heard` ones as it was in the previous fit."""
    patterns, factors = earlier.patterns.astype(float), sensors.factors.copy()
    covariance = patterns[heard] @ patterns[heard].T + np.diag(
        sensors.residual_parameters[heard, 1] + 1e-3
    )
    blends = np.linalg.solve(covariance, patterns[heard] @ patterns[earlier.silent].T).T
    factors[earlier.silent] = blends @ factors[heard]
    factors[earlier.silent, rank] += earlier.levels[earlier.silent] - blends @ earlier.levels[heard]
    return replace(sensors, factors=np.clip(factors, -LARGEST, LARGEST))


def borrow(sensors: SensorParameters, means: Floats, variances: Floats) -> SensorParameters:
    """Fill the rows that are not `known` from the kriged `means` and `variances` of the factors."""
    known = sensors.known
    return replace(
        sensors,
        factors=np.where(known[:, None], sensors.factors, means),
        residual_parameters=np.where(
            known[:, None],
            sensors.residual_parameters,
            np.median(sensors.residual_parameters[known], axis=0),
        ),
        factor_variances=np.where(
            known, sensors.factor_variances, np.minimum(variances.sum(axis=1), LARGEST_VARIANCE)
        ),
    )
