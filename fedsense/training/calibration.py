"""Making a trained model's probabilities mean what they say.

Clipping gives every record the same pull, so a private model is overconfident. After the last
round each site releases one noisy summary of the model's scores on its patients. The aggregator
fits a scale and a shift for the scores, and builds them into the model.

With two classes, and for each label or interval of time, the summary is a histogram of the log odds
by true answer, and the fit is Platt's (1999). With more classes it is the gap between confidence
and accuracy at each of several scales, and the fit is the scale at which that gap closes:
temperature scaling (Guo et al., 2017). A regression is not calibrated.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from msgspec import Struct

from fedsense.arrays import Floats, Integers
from fedsense.training import tasks
from fedsense.training.measurement import spread_over_knots
from fedsense.training.schema import Schema

_SPACING = 0.5  # of the knots, in the arcsinh of the log odds
_KNOTS = np.sinh(_SPACING * np.arange(-10, 11))  # log odds: close together near 0, and out to 74
_SCALES = np.geomspace(1 / 32, 2, 7)
# What the fit falls back on where noise hides everything: the usual scale of our models, give or
# take a factor of e, and a shift of 0 give or take 1.
_USUAL_SCALE = 0.4


class Calibration(Struct, frozen=True):
    """Calibrated scores are `scale` times the scores, plus `shifts`."""

    scale: float
    shifts: tuple[float, ...]

    def apply(self, scores: Floats) -> Floats:
        calibrated: Floats = self.scale * scores.astype(float) + self.shifts
        return calibrated


def summary_length(schema: Schema) -> int:
    return 2 * len(_KNOTS) * _histograms(schema) or len(_SCALES)


def summaries(schema: Schema, scores: Floats, labels: Floats | Integers) -> Floats:
    """Each record's part in its site's summary, (records, `summary_length`), of norm 1 at most."""
    if count := _histograms(schema):
        if schema.task == "classification":
            scores, labels = scores[:, 1:] - scores[:, :1], labels[:, None]
        near = spread_over_knots(np.arcsinh(scores) / _SPACING + len(_KNOTS) // 2, len(_KNOTS))
        parts = np.stack([near * (labels == answer)[..., None] for answer in (0, 1)], axis=1)
        flat: Floats = parts.reshape(len(scores), summary_length(schema))
        return flat / sqrt(count)
    below_best = scores - scores.max(axis=1, keepdims=True)
    confidence = 1 / np.exp(below_best[:, None] * _SCALES[:, None]).sum(axis=2)
    gaps: Floats = confidence - (scores.argmax(axis=1) == labels)[:, None]
    return gaps / sqrt(len(_SCALES))


def fit(schema: Schema, sums: Sequence[Floats], deviations: Sequence[float]) -> Calibration:
    """From sites' noisy summaries, and the standard deviation of the noise on each."""
    total, noise = _pooled(sums, deviations)
    if not (count := _histograms(schema)):
        return Calibration(_fit_scale(total, noise), (0.0,) * len(schema.classes))
    scale, shifts = _fit_odds(total.reshape(2, count, -1) * sqrt(count), noise * sqrt(count))
    return Calibration(scale, (0.0, *shifts) if schema.task == "classification" else shifts)


def quantiles(
    schema: Schema, sums: Sequence[Floats], deviations: Sequence[float], fitted: Calibration
) -> tuple[tuple[float, ...], ...]:
    """Evenly spaced quantiles of each label's calibrated log odds, if the summaries show them."""
    if not (count := _histograms(schema)) or schema.task == "survival":
        return ()
    total, noise = _pooled(sums, deviations)
    found = []
    for masses, shift in zip(
        total.reshape(2, count, -1).sum(axis=0), fitted.shifts[-count:], strict=True
    ):
        masses = np.where(masses > 3 * noise, masses, 0) + 1e-9
        shares = np.append(0, masses.cumsum()) / masses.sum()
        places = np.interp(np.linspace(0.01, 0.99, 33), shares, np.arange(len(shares)) - 0.5)
        log_odds = np.sinh(_SPACING * (places - len(_KNOTS) // 2))
        found.append(tuple((fitted.scale * log_odds + shift).tolist()))
    return tuple(found)


def median(fits: Sequence[Calibration]) -> Calibration:
    """Of fits to each site alone, so that a minority of faulty sites can't spoil it."""
    shifts = np.median([each.shifts for each in fits], axis=0)
    return Calibration(float(np.median([each.scale for each in fits])), tuple(shifts.tolist()))


def _histograms(schema: Schema) -> int:
    if schema.task == "classification":
        return int(len(schema.classes) == 2)
    return tasks.outputs(schema)


def _pooled(sums: Sequence[Floats], deviations: Sequence[float]) -> tuple[Floats, float]:
    weights = (min(deviations) / np.array(deviations)) ** 2
    return weights @ np.array(sums), float(np.linalg.norm(weights * deviations))


def _fit_odds(counts: Floats, noise: float) -> tuple[float, tuple[float, ...]]:
    """One scale, and a shift for each output, from counts of (no and yes, outputs, knots).

    It is by least squares, since a likelihood can't take the negative counts that noise makes.
    """
    from scipy.optimize import least_squares  # gateways never fit, and are spared its memory
    from scipy.special import expit

    no, yes = counts
    patients = (no + yes).clip(0)

    def unpack(guess: Floats) -> tuple[float, Floats]:
        """The outputs share a shift, from which each of several may depart."""
        return _USUAL_SCALE * float(np.exp(guess[0])), guess[1] + guess[2:] * (len(no) > 1)

    def misfits(guess: Floats) -> Floats:
        scale, shifts = unpack(guess)
        p = expit(scale * _KNOTS + shifts[:, None])
        variance = noise**2 * (p**2 + (1 - p) ** 2) + patients * p * (1 - p)
        return np.append((yes * (1 - p) - no * p) / np.sqrt(variance), guess)

    scale, shifts = unpack(least_squares(misfits, np.zeros(2 + len(no)), bounds=(-8, 8)).x)
    return scale, tuple(shifts.tolist())


def _fit_scale(gaps: Floats, noise: float) -> float:
    """The mean of the scale, given noisy values of a gap that is zero there."""
    logs = np.log(_SCALES)
    candidates = np.linspace(logs[0], logs[-1], 601)
    misfits = (np.interp(candidates, logs, gaps) / noise) ** 2
    misfits += (candidates - np.log(_USUAL_SCALE)) ** 2
    return float(np.exp(np.average(candidates, weights=np.exp((misfits.min() - misfits) / 2))))
