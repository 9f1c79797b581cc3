"""The five ways to turn sites' updates into a step of the shared weights.

FedAvg (McMahan et al., 2017) steps along the weighted sum, here with server momentum. FedProx (Li
et al., 2020) takes several local steps, held near the shared weights. FedMedian (Yin et al., 2018)
takes each coordinate's median. FedAdam and FedYogi (Reddi et al., 2021) scale each coordinate by a
running variance. To add a strategy, add its line to `STRATEGIES`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Floats

Centre = Callable[[Sequence[Floats], Floats], Floats]  # (updates, their votes) -> one update

_VARIANCE_DECAY = 0.99  # as in Reddi et al. (2021)
_COLUMNS = 2**16  # coordinates sorted at a time


class Strategy(NamedTuple):
    local_steps: int = 1  # unless the job says otherwise
    proximal: float = 0.0
    variance: Callable[[Floats, Floats], Floats] | None = None  # (so far, direction^2) -> next
    centre: Centre | None = None  # in place of the sum; it needs each site's update


def adam(variance: Floats, squares: Floats) -> Floats:
    return _VARIANCE_DECAY * variance + (1 - _VARIANCE_DECAY) * squares


def yogi(variance: Floats, squares: Floats) -> Floats:
    directions: Floats = np.sign(variance - squares)
    return variance - (1 - _VARIANCE_DECAY) * squares * directions


def weighted_median(updates: Sequence[Floats], weights: Floats) -> Floats:
    """Each coordinate's median. Where the weight splits evenly, the mean of the two middles."""
    median, half = np.empty_like(updates[0]), weights.sum() / 2
    for start in range(0, len(median), _COLUMNS):
        values = np.stack([update[start : start + _COLUMNS] for update in updates], axis=1)
        order = np.argsort(values, axis=1)
        below = np.cumsum(weights[order], axis=1)
        middles = np.stack([(below < half * (1 + tie)).sum(axis=1) for tie in (-1e-9, 1e-9)], 1)
        sites = np.take_along_axis(order, middles, axis=1)
        median[start : start + _COLUMNS] = np.take_along_axis(values, sites, axis=1).mean(axis=1)
    return median


STRATEGIES = {
    "fedavg": Strategy(),
    "fedprox": Strategy(local_steps=2, proximal=0.1),
    "fedmedian": Strategy(centre=weighted_median),
    "fedadam": Strategy(variance=adam),
    "fedyogi": Strategy(variance=yogi),
}
