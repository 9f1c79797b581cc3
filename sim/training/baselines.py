"""What to compare ALDP with. These replace one method of the real site or aggregator each.

No config can reach them. All but the fixed threshold have no privacy guarantee, and report no
epsilon.
"""

from collections.abc import Callable, Iterator
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtr, ndtri

from aggregator.training.learner import Learner
from edge_agent.training.datasets import ApprovedModel
from edge_agent.training.site import Site
from fedsense.arrays import Floats
from fedsense.privacy.summation import Terms
from fedsense.training import step
from fedsense.training.aggregation import SiteTurn
from fedsense.training.messages import Joined, Task
from fedsense.training.progress import Progress
from fedsense.training.thresholds import WINDOW

_ITERATIONS = 10  # in a round, as in the paper; it states none of the next three
_BATCH = 64
_LEARNING_RATE = 0.05
_ETA = 0.5  # its bounding coefficient, which may be from -1 to 1


class NoiselessSite(Site):
    """Samples and clips as ever, and adds no noise."""

    def train(self, task: Task, terms: Terms | None) -> tuple[Joined, Floats]:
        reply, update = super().train(task, terms)
        return replace(reply, deviation=0.0), update

    def update(self, model: ApprovedModel, task: Task, deviation: float) -> Floats:
        return super().update(model, task, 0.0)


class PlainSite(Site):
    """FedAvg's client: steps of ordinary SGD. Uploads its weighted change of the weights."""

    window = WINDOW

    def update(self, model: ApprovedModel, task: Task, deviation: float) -> Floats:
        network, inputs = model.network, model.inputs
        rng = np.random.default_rng(self.rng.words(4))
        weights, unclipped = task.weights.copy(), np.full(len(network.bundle.layers), np.inf)

        def changes() -> Iterator[Floats]:
            for _ in range(_ITERATIONS):
                batch = rng.choice(len(inputs), min(_BATCH, len(inputs)), replace=False)
                part, labels = inputs.batch(batch), inputs.truth(batch)
                gradient = network.clipped_sum(weights, part, labels, unclipped).gradient
                yield gradient * (-_LEARNING_RATE / len(batch))

        for change in self.perturbed(changes(), task, rng):
            weights += change
        update = np.zeros(step.vector_length(network.bundle), np.float32)
        update[: weights.size] = (weights - task.weights) * task.assignments[self.name].weight
        return update

    def perturbed(
        self, changes: Iterator[Floats], task: Task, rng: np.random.Generator
    ) -> Iterator[Floats]:
        return changes


class PaperSite(PlainSite):
    """ALDP-FL as Cui and Wu published it (Scientific Reports, 2025).

    Each iteration's change is clipped, layer by layer, to the mean of that layer's last k norms.
    Noise of deviation (2 C / d) sqrt(2 ln(1.25 / delta)) / epsilon is added, truncated to +-b.
    """

    def perturbed(
        self, changes: Iterator[Floats], task: Task, rng: np.random.Generator
    ) -> Iterator[Floats]:
        epsilon, delta = task.offer.schedule.epsilon, task.offer.schedule.delta
        bound = (exp(epsilon) - _ETA) / (exp(epsilon) + _ETA)
        sizes = [layer.size for layer in self.model(task.offer.bundle).network.bundle.layers]
        norms: list[list[float]] = [[] for _ in sizes]
        for change in changes:
            for layer, seen in zip(np.split(change, np.cumsum(sizes)[:-1]), norms, strict=True):
                seen.append(float(np.linalg.norm(layer)))
                if clip := float(np.mean(seen[-self.window :])):
                    step.shorten(layer, clip)
                    sigma = 2 * clip / change.size * sqrt(2 * log(1.25 / delta)) / epsilon
                    tail = ndtr(-bound / sigma)
                    layer += sigma * ndtri(rng.uniform(tail, 1 - tail, layer.size))
            yield change


class FixedClipLearner(Learner):
    """Keeps the first round's thresholds, as ordinary DP-SGD does."""

    def advance(
        self, parts: list[SiteTurn], masked_sum: Floats | None, worst_score: float
    ) -> Progress:
        return replace(super().advance(parts, masked_sum, worst_score), norms=self.progress.norms)


class UnprotectedLearner(Learner):
    def worst_epsilon(self) -> None:
        return None


class AveragingLearner(UnprotectedLearner):
    """FedAvg's server: the weighted mean of the sites' weights."""

    def advance(
        self, parts: list[SiteTurn], masked_sum: Floats | None, worst_score: float
    ) -> Progress:
        updates = [part.reply.update for part in parts if part.reply.update is not None]
        total = np.sum(updates, axis=0) if masked_sum is None else masked_sum
        change = total[: self.progress.weights.size] / sum(part.assignment.weight for part in parts)
        weights = (self.progress.weights + change).astype(np.float32)
        return replace(
            self.progress, round=self.progress.round + 1, weights=weights, average=weights
        )


class Mode(NamedTuple):
    site: Callable[..., Site] = Site
    learner: type[Learner] = Learner

    @property
    def averages_weights(self) -> bool:
        return self.learner is AveragingLearner


MODES = {
    "aldp": Mode(),
    "fixed-clip": Mode(learner=FixedClipLearner),
    "no-noise": Mode(NoiselessSite, UnprotectedLearner),
    "no-dp": Mode(PlainSite, AveragingLearner),
    "paper": Mode(PaperSite, AveragingLearner),
}
