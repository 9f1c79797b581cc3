"""From what the sites sent in a round to one total, clipped and with compliance noise.

Nothing but the total that `combine` returns may be stored or published.
"""

from collections.abc import Sequence
from functools import reduce
from math import hypot, sqrt
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fedsense.arrays import Floats
from fedsense.privacy import gaussian
from fedsense.privacy.randomness import Randomness
from fedsense.training import noise, step
from fedsense.training.messages import Assignment, Joined
from fedsense.training.progress import CombinedUpdate
from fedsense.training.strategies import Centre, Strategy


class SiteTurn(NamedTuple):
    """One site in a round: what it was asked, what it replied, and what its score calls for."""

    assignment: Assignment
    reply: Joined
    multiplier: float  # with compliance noise
    records: float  # about how many one of its steps samples

    def answered(self, reply: Joined) -> "SiteTurn":
        """With the site's real reply in place of the predicted one, whose noise bounds it."""
        deviation = min(reply.deviation, self.reply.deviation)
        multiplier = max(self.multiplier, reply.site_status.multiplier)
        return self._replace(reply=replace(reply, deviation=deviation), multiplier=multiplier)


def combine(
    parts: Sequence[SiteTurn],
    masked_sum: Floats | None,
    strategy: Strategy,
    steps: int,
    rng: Randomness,
) -> CombinedUpdate:
    """`masked_sum` is None where each part has its own update. Each is a sum of `steps` steps."""
    if strategy.centre is not None:
        return _central(parts, strategy.centre, steps, rng)
    if masked_sum is None:
        vector = reduce(np.add, (_own_update(part, steps) for part in parts))
    else:
        vector = _clipped(masked_sum, parts, steps)
    missing = _missing(parts, steps)
    gaussian.add_noise(vector, missing, rng)
    records = steps * sum(part.assignment.weight * part.records for part in parts)
    return CombinedUpdate(vector, records, hypot(missing, _sites_noise(parts, steps)))


def _central(
    parts: Sequence[SiteTurn], centre: Centre, steps: int, rng: Randomness
) -> CombinedUpdate:
    """The total as if each site were the middle one, which no outlier's claims can shift far."""
    means = [_own_update(part, steps) for part in parts]
    for mean, part in zip(means, parts, strict=True):
        # A median could be any one site's value, so each gets its own noise first.
        gaussian.add_noise(mean, _missing([part], steps), rng)
        mean /= steps * part.assignment.weight * part.records
    multipliers = [part.multiplier for part in parts]
    records = steps * len(parts) * median(part.records for part in parts)
    deviation = sqrt(steps * len(parts)) * median(multipliers)
    # Votes go by noise alone. A site could inflate its count, and outvote the rest.
    return CombinedUpdate(centre(means, np.power(multipliers, -2.0)) * records, records, deviation)


def _sites_noise(parts: Sequence[SiteTurn], steps: int) -> float:
    return sqrt(steps) * hypot(*(part.reply.deviation for part in parts))


def _missing(parts: Sequence[SiteTurn], steps: int) -> float:
    sites = [(part.reply.site_status, part.assignment.weight, part.multiplier) for part in parts]
    return sqrt(steps) * noise.missing_deviation(sites)


def _own_update(part: SiteTurn, steps: int) -> Floats:
    if part.reply.update is None:
        raise ValueError("an unmasked round needs each site's update")
    return _clipped(part.reply.update, [part], steps)


def _clipped(update: Floats, parts: Sequence[SiteTurn], steps: int) -> Floats:
    """A copy of the sum of `parts`, no longer than honest sites' records and noise can make it."""
    signal = steps * sum(part.assignment.weight * part.assignment.radius for part in parts)
    vector = update.astype(np.float32)
    step.shorten(vector, signal + _sites_noise(parts, steps) * (sqrt(len(vector)) + gaussian.WIDTH))
    return vector
