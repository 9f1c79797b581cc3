"""Sampling a common class less often.

Clipping gives every record the same pull, however well it is already fitted. So the largest class
pushes the boundary into the others, and private models miss their minorities.
"""

from collections.abc import Collection
from math import hypot

import numpy as np

from fedsense.arrays import Floats
from fedsense.training.messages import SiteStatus

_LEAST = 0.5  # thinning a class further would lose more signal than it gains in fairness


def shares(site_statuses: Collection[SiteStatus]) -> tuple[Floats, float]:
    """Each class's share of the sample rate, and the share of all records that this leaves.

    A class is thinned toward the mean class's size, as far as its noisy count is surely larger.
    """
    counts = np.sum([site_status.classes for site_status in site_statuses], axis=0).clip(1)
    error = hypot(*(site_status.count_noise for site_status in site_statuses))
    kept = np.clip(counts.mean() / (counts - error).clip(1), _LEAST, 1)
    return kept, float(kept @ counts / counts.sum())
