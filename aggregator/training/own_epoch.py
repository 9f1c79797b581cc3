"""The compliance paper's extra step: a DP epoch on the aggregator's own records, after each round.

It runs the sites' graph and step. Its noise protects the aggregator's records, at the job's
epsilon, and adds nothing to the sites' guarantees.
"""

from collections.abc import Sequence
from math import hypot

import numpy as np
from msgspec.structs import replace

from aggregator.training.state import JobRecord
from fedsense.privacy import accounting, gaussian
from fedsense.privacy.accounting import Spend
from fedsense.privacy.randomness import Randomness
from fedsense.training import schedule, step
from fedsense.training.aggregation import SiteTurn
from fedsense.training.compliance import noise_multiplier
from fedsense.training.network import NeuralNetwork
from fedsense.training.progress import CombinedUpdate, Optimiser, Progress
from fedsense.training.records import Records


class OwnEpoch:
    """Keeps its noisy count and what it spends in `record`, which the caller saves."""

    def __init__(
        self, network: NeuralNetwork, inputs: Records, record: JobRecord, rng: Randomness
    ) -> None:
        self._network, self._inputs, self._record, self._rng = network, inputs, record, rng
        asked = record.offer.schedule
        self._rate, self._steps = asked.sample_rate, round(1 / asked.sample_rate)
        self._base = replace(asked, steps=record.rounds * self._steps).base_multiplier(
            calibrated=False
        )
        counting = schedule.counting(asked.epsilon)
        if record.own_count is None:
            count = np.array([len(inputs)], np.float32)
            gaussian.add_noise(count, counting.multiplier, rng)
            record.own_count, record.own_spent = float(count[0]), (counting,)
        self._records = self._rate * max(record.own_count, counting.multiplier)

    def run(
        self,
        progress: Progress,
        optimiser: Optimiser,
        total: CombinedUpdate,
        parts: Sequence[SiteTurn],
        score: float,
    ) -> Progress:
        """One epoch at the noise that `score` calls for, weighted as a site with that noise is."""
        multiplier, weights = noise_multiplier(score, self._base), progress.weights
        best = max(part.records / part.multiplier**2 for part in parts)
        weight = min(1.0, self._records / multiplier**2 / best)
        deviation = hypot(total.deviation, self._steps**0.5 * weight * multiplier)
        records = total.records + self._steps * weight * self._records
        size = weight * optimiser.step_size(weights.size, records, deviation)
        for _ in range(self._steps):
            batches = step.sample(self._inputs, self._rate, self._rng)
            noisy = step.noisy_sum(
                self._network, weights, batches, progress.thresholds, multiplier, self._rng
            )
            weights = weights - size * noisy[: weights.size]
        spend = Spend(multiplier, self._rate, self._steps)
        self._record.own_spent = accounting.merged([*self._record.own_spent, spend])
        return replace(progress, weights=weights)
