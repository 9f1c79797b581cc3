"""The aggregator's side of the mathematics: from a round's noisy total to the next weights.

Users tune no learning rate. A total is divided by the norm that it would have if it were all
noise, so the weights take steps of one size whatever the model, the epsilon and the number of
sites. Where there are so many records that the signal outgrows the noise, that sets the scale.
"""

from dataclasses import dataclass
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fedsense.arrays import Floats
from fedsense.training import step, thresholds
from fedsense.training.bundle import Bundle
from fedsense.training.strategies import Strategy

_TRAVEL = 36.0  # the norm by which noise alone would move the weights over a whole job
_LARGE_MODEL = 40_000  # weights; a smaller model travels less, by the fourth root
_SIGNAL = 0.03  # the norm of the records' mean vector, once training is under way
_MOMENTUM = 0.8  # chosen on validation records
_RECENCY = 10  # the average of the weights lags by 1 / (this + 2) of the rounds so far
_ADAPTIVITY = 1e-3  # tau of Reddi et al. (2021), at their value
_METRIC_ERROR = 0.03  # the metrics are averaged over as many rounds as this takes


class CombinedUpdate(NamedTuple):
    """A round's updates together."""

    vector: Floats
    records: float  # about how many it is a sum over, each counted at its site's weight
    deviation: float  # of its noise


class Progress(Struct, frozen=True):
    """A job after `round` rounds. `average` is the model; sites are sent `weights`."""

    round: int
    weights: NDArray[np.float32]
    average: NDArray[np.float32]
    velocity: NDArray[np.float32]
    variance: NDArray[np.float32] | None
    norms: Floats  # (up to k, layers), the sliding window
    loss: float
    accuracy: float

    @classmethod
    def start(cls, bundle: Bundle) -> "Progress":
        weights, norms = bundle.weights, thresholds.initial(len(bundle.layers))[None]
        return cls(0, weights, weights, np.zeros_like(weights), None, norms, 0.0, 0.0)

    @property
    def thresholds(self) -> Floats:
        return thresholds.from_window(self.norms)


@dataclass(frozen=True)
class Optimiser:
    strategy: Strategy
    rounds: int
    pace: float = 1.0  # multiplies every step
    window: int = thresholds.WINDOW

    def step_size(self, size: int, records: float, deviation: float) -> float:
        """What multiplies a noisy sum over `records` records, for a model of `size` weights."""
        return self._stride(size) / hypot(deviation * sqrt(size), _SIGNAL * records)

    def advance(self, progress: Progress, total: CombinedUpdate) -> Progress:
        size, number = progress.weights.size, progress.round + 1
        direction = total.vector[:size] * self.step_size(size, total.records, total.deviation)
        velocity = _MOMENTUM * progress.velocity + (1 - _MOMENTUM) * direction
        move, variance = velocity, progress.variance
        if self.strategy.variance is not None:
            squares = np.square(direction * (sqrt(size) / self._stride(size)))
            if variance is None:
                variance = np.full_like(squares, squares.mean())
            variance = self.strategy.variance(variance, squares)
            move = velocity / (np.sqrt(variance) + _ADAPTIVITY)
        weights = progress.weights - move
        statistics = step.read_statistics(total.vector[size:], total.records, total.deviation)
        norms = thresholds.measured(progress.thresholds, statistics.norms, statistics.error)
        fresh = max(1 / number, min(1.0, 8 * (_METRIC_ERROR / max(statistics.error, 1e-9)) ** 2))
        return Progress(
            round=number,
            weights=weights,
            average=_blend(progress.average, weights, (_RECENCY + 1) / (_RECENCY + number)),
            velocity=velocity,
            variance=variance,
            norms=np.vstack([progress.norms, norms])[-self.window :],
            loss=progress.loss + fresh * (statistics.loss - progress.loss),
            accuracy=progress.accuracy + fresh * (statistics.accuracy - progress.accuracy),
        )

    def _stride(self, size: int) -> float:
        return self.pace * _TRAVEL * min(1.0, sqrt(sqrt(size / _LARGE_MODEL))) / sqrt(self.rounds)


def _blend(old: Floats, new: Floats, share: float) -> Floats:
    return old + share * (new - old)
