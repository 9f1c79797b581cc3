"""ALDP's adaptive clipping: each layer's threshold is the mean of its last k measured norms.

The measurements here are privatised. Each record adds a bounded statistic of its gradient norms to
its site's noisy sum, and the aggregator reads them from the total of all sites. The guarantee holds
whatever the thresholds are, because sites scale their sums by them.
"""

import numpy as np

from fedsense.arrays import Floats

WINDOW = 3  # rounds; the ALDP paper's best
SMALLEST, LARGEST = 1e-6, 1e6
"""A site refuses thresholds outside these, where squared norms could leave float32's range."""

_INITIAL = 0.1  # only a start, since the thresholds adapt from the first round
_REACH = 3.0  # a norm counts for at most this many thresholds
_TOLERATED_ERROR = 0.25  # a measurement this noisy is given half its weight


def initial(layers: int) -> Floats:
    return np.full(layers, _INITIAL)


def statistics(norms: Floats, thresholds: Floats) -> Floats:
    """Each record's norms, (records, layers), as numbers from -1 to 1."""
    return np.minimum(norms / thresholds, _REACH) * (2 / _REACH) - 1


def measured(thresholds: Floats, mean_statistics: Floats, error: float) -> Floats:
    """Each layer's mean norm, from noisy means of `statistics` with standard error `error`."""
    ratio = np.clip((mean_statistics + 1) * (_REACH / 2), 0.5, _REACH)
    reliability = 1 / (1 + (error / _TOLERATED_ERROR) ** 2)
    norms: Floats = thresholds * ratio**reliability
    return norms


def from_window(norms: Floats) -> Floats:
    """The mean of the last measurements, (k, layers). Norms span decades, so it is geometric."""
    means: Floats = np.exp(np.log(norms).mean(axis=0))
    return means.clip(SMALLEST, LARGEST)
