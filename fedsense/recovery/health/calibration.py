"""A sensor's gain and offset against a reference."""

import numpy as np

from fedsense.arrays import Floats

_POOLED = 6  # hours in a mean: noise, and a front's lag between stations, then matter little
_FEWEST = 4  # such means
_LEAST_CORRELATION = 0.5  # a judgement: with less, a gain and an offset say little


def gain_and_offset(own: Floats, reference: Floats) -> tuple[float, float] | None:
    """From hourly means with NaN in gaps, or None if the sensor doesn't follow the `reference`.

    Both series err, so least squares would understate the gain. It is the ratio of their spreads.
    """
    pairs = np.array([own, reference])[:, ~np.isnan(own + reference)]
    if (count := pairs.shape[1] // _POOLED) < _FEWEST:
        return None
    means = pairs[:, -count * _POOLED :].reshape(2, count, _POOLED).mean(axis=2)
    centres = means.mean(axis=1)
    deviations = means - centres[:, None]
    (own_square, product), (_, square) = deviations @ deviations.T
    if not product > _LEAST_CORRELATION * np.sqrt(own_square * square):
        return None
    # Mean distances rather than variances, so that one plume doesn't set the gain.
    gain = float(np.abs(deviations[0]).sum() / np.abs(deviations[1]).sum())
    return gain, float(centres[0] - gain * centres[1])
