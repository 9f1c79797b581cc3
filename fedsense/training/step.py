"""A site's private step: sample patients, clip a record of each, sum, add noise.

A sampled patient contributes one of their records, drawn at random, however many they have. That
record is one vector of norm at most 1, of length weights + layers + 2:

    [ its gradient, clipped layer by layer, over |thresholds|  |  its norms  |  its loss  |  a hit ]

The last three parts are statistics from -1 to 1, scaled to take `STATISTICS_SHARE` of the squared
norm. So a step is one Gaussian mechanism of sensitivity 1, with its metrics paid for inside it.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import inf, log, sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Floats, Integers
from fedsense.privacy import gaussian
from fedsense.privacy.randomness import Randomness
from fedsense.training import thresholds as clipping
from fedsense.training.bundle import Bundle
from fedsense.training.messages import Assignment, Task
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records

STATISTICS_SHARE = 0.02
LARGEST_LOSS = 4.0
"""A record's cross-entropy counts for at most this much in the reported loss."""

_MARGIN = 1 - 1e-3  # for float32 rounding in a sum of thousands of records
_PART_BYTES = 2**20  # larger parts fall out of the cache, and cost a page fault a record


class StepStatistics(NamedTuple):
    """Means over the sampled records. `error` is the noise's standard deviation in `norms`."""

    norms: Floats  # (layers,), as `thresholds.statistics` scales them
    loss: float
    accuracy: float  # the share whose loss is under log 2: whose own class got over half the chance
    error: float


def vector_length(bundle: Bundle) -> int:
    return bundle.weights.size + len(bundle.layers) + 2


def inputs(network: NeuralNetwork, records: Records, scratch: Path | None = None) -> Records:
    """`records` as the training graph takes them. Fixed features are computed once, here."""
    if network.bundle.graphs.features is None:
        return records
    return records.map(network.features, scratch)


def noisy_sum(
    network: NeuralNetwork,
    weights: Floats,
    batches: Iterable[tuple[Floats, Floats | Integers]],
    thresholds: Floats,
    deviation: float,
    rng: Randomness,
    radius: float = inf,
    weight: float = 1.0,
) -> Floats:
    """Sum the records' vectors, shorten the sum to `radius`, weight it, and add noise.

    `batches` are the (inputs, labels) parts of one sample. An empty sample gets the same noise.
    Shortening projects onto a ball, which moves no two sums further apart.
    """
    vector = np.zeros(vector_length(network.bundle), np.float32)
    gradient, statistics = vector[: weights.size], vector[weights.size :]
    for part, labels in batches:
        clipped, norms, losses = network.clipped_sum(weights, part, labels, thresholds)
        gradient += clipped
        statistics[:-2] += clipping.statistics(norms, thresholds).sum(axis=0)
        statistics[-2] += (np.clip(losses, 0, LARGEST_LOSS) * (2 / LARGEST_LOSS) - 1).sum()
        statistics[-1] += np.where(losses < log(2), 1, -1).sum()
    gradient *= _MARGIN * sqrt(1 - STATISTICS_SHARE) / float(np.linalg.norm(thresholds))
    statistics *= _statistics_scale(len(statistics))
    shorten(vector, radius)
    # Noise is rounded to a grid of a power of two. Weighting it afterwards would give each site a
    # grid of its own, by which the sites' shares of noise could be told apart in their total.
    vector *= weight
    gaussian.add_noise(vector, deviation, rng)
    return vector


def local_update(
    network: NeuralNetwork,
    records: Records,
    task: Task,
    assignment: Assignment,
    deviation: float,
    rng: Randomness,
) -> Floats:
    """A site's upload: the sum of its weighted steps, each with noise `deviation`.

    Between steps the site moves its copy of the weights, by what is already private. FedProx's
    proximal term takes back a share of that move at each step.
    """
    offer, size = task.offer, task.weights.size
    radius, weight = assignment.radius, assignment.weight

    def step(weights: Floats) -> Floats:
        batches = sample(records, offer.schedule.sample_rate, rng, task.balance)
        return noisy_sum(network, weights, batches, task.thresholds, deviation, rng, radius, weight)

    update = step(task.weights)
    for _ in range(offer.local_steps - 1):
        latest = step(task.weights - assignment.step_size / weight * update[:size])
        update[:size] *= 1 - offer.proximal
        update += latest
    return update


def largest_entry(assignment: Assignment, deviation: float, steps: int) -> float:
    """No entry of a `local_update` is larger, whatever the records."""
    return 1.01 * steps * (assignment.weight * assignment.radius + gaussian.WIDTH * deviation)


def sample(
    records: Records, rate: float, rng: Randomness, balance: Sequence[float] = ()
) -> Iterator[tuple[Floats, Floats | Integers]]:
    """A record of each patient in a Poisson sample, in parts small enough for a gateway's memory.

    `balance` lowers the rate for each class, which only makes its patients the more private.
    """
    candidates = records.one_of_each_patient(rng)
    rates = rate * np.take(balance, records.labels[candidates]) if balance else rate
    chosen = candidates[gaussian.poisson_sample(len(candidates), rates, rng)]
    most = max(64, _PART_BYTES // max(1, records.batch(chosen[:1]).nbytes))
    for start in range(0, len(chosen), most):
        part = chosen[start : start + most]
        yield records.batch(part), records.truth(part)


def shorten(vector: Floats, radius: float) -> None:
    """Scale `vector` in place so that its norm is at most `radius`."""
    if radius < inf and (norm := sqrt(np.einsum("i,i", vector, vector, dtype=float))) > radius:
        vector *= radius / norm


def read_statistics(entries: Floats, records: float, deviation: float) -> StepStatistics:
    """Read the last entries of a sum over about `records` records, with noise `deviation`."""
    unit = records * _statistics_scale(len(entries))
    means = entries.astype(float) / unit
    loss, accuracy = (means[-2:] + 1) / 2
    return StepStatistics(means[:-2], float(loss) * LARGEST_LOSS, float(accuracy), deviation / unit)


def _statistics_scale(count: int) -> float:
    return _MARGIN * sqrt(STATISTICS_SHARE / count)
