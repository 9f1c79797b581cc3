"""A sensor's step: its factor and its residual process, from Q and its own privatised values."""

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.recovery.auto.messages import Fit, Row, Shared
from fedsense.recovery.auto.model import LARGEST
from fedsense.recovery.auto.residuals import (
    LARGEST_VARIANCE,
    SEED_PARAMETERS,
    SMALLEST_VARIANCE,
    Residuals,
    fit_residuals,
)
from fedsense.recovery.solver import Observed


def sensor_step(shared: Shared, row: Row, own: Observed) -> Fit:
    """Fit the residual process, then the factor by generalised least squares about its prior."""
    rank, volatility = len(shared.latents), shared.volatility.astype(float)
    design, draws = shared.design, shared.errors
    used, field = row.used & np.isfinite(own.values), row.factor @ design
    warped = shared.warp.apply(np.where(used, own.values, 0.0))
    noise = shared.warp.noise_variance(field, own.noise_scales * used)
    errors, usual = row.factor[:rank] @ draws, shared.usual_residual_parameters
    parameters = fit_residuals(warped - field, errors, used, volatility, noise, usual)

    process = Residuals(parameters, used, volatility, noise)
    weighed = process.weigh(design)
    precision = weighed @ design.T + np.diag(1 / row.prior_variances)
    if len(draws):
        precision[:rank, :rank] += (process.weigh(draws) @ draws.swapaxes(1, 2)).mean(axis=0)
    covariance = np.linalg.inv(precision)
    factor = covariance @ (weighed @ warped + row.prior_means / row.prior_variances)
    return _bounded(factor, np.diag(covariance), parameters)


def first_fit(loadings: Floats, basis: Floats, warped: Floats, used: Flags, noise: Floats) -> Fit:
    """Before there is a Q: fit the level and cycles, and credit the field with nearly all the rest.

    Starting with small, brief residuals makes Q follow the values closely, which learning then
    relaxes. From the other side it converges several times more slowly.
    """
    seen, basis = warped[used], basis[:, used]
    ridge = np.diag([1e-6] + [2.0] * (len(basis) - 1))
    covariance = np.linalg.inv(basis @ basis.T + ridge)
    terms = covariance @ basis @ seen
    squares = ((seen - terms @ basis) ** 2).sum()
    squares = max(squares - noise[used].sum(), 0.1 * squares)
    variance = (squares + 1) / (len(seen) + 1)
    loadings = loadings * np.sqrt(variance / (loadings @ loadings + 1e-12))
    variances = np.append(np.zeros(len(loadings)), variance * np.diag(covariance))
    return _bounded(
        np.append(loadings, terms), variances, SEED_PARAMETERS * [variance, variance, 1]
    )


def _bounded(factor: Floats, variances: Floats, parameters: Floats) -> Fit:
    """A fit within the bounds that the aggregator accepts."""
    return Fit(
        np.clip(factor, -LARGEST, LARGEST).astype(np.float32),
        np.clip(variances, 0, LARGEST_VARIANCE).astype(np.float32),
        np.clip(parameters, SMALLEST_VARIANCE, LARGEST_VARIANCE),
    )
