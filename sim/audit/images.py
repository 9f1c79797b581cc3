"""Rebuilding a site's image from its upload by iDLG (Zhao et al., 2020), as the ALDP paper does.

Everything favours the reconstruction. The site holds one record, which is sure to be sampled. It
spends its whole budget on one upload, so that upload has the least noise it would ever allow. The
upload is seen alone, with no secure sum.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.optimize import Bounds, minimize
from torch import nn

from edge_agent.training.datasets import ApprovedModel
from edge_agent.training.settings import GatewaySettings
from edge_agent.training.site import Site
from fedsense.arrays import Floats
from fedsense.errors import InputError
from fedsense.privacy import accounting
from fedsense.privacy.randomness import Randomness
from fedsense.storage import files
from fedsense.training import thresholds
from fedsense.training.bundle import Bundle
from fedsense.training.export import BUILT_IN, export
from fedsense.training.messages import Assignment, Offer, Task
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records, describe, open_records, splits
from fedsense.training.schedule import EPSILON, Schedule
from sim.audit.similarity import Similarity, compare
from sim.training.baselines import NoiselessSite
from sim.training.federation import UNREAD

_ITERATIONS = 600
_SMOOTHNESS = 1e-6  # settles the pixels that a gradient leaves open, as in a colour image
_PICTURED = 10


class Attempt(NamedTuple):
    images: Floats
    labels: list[int]


class ImageAudit(NamedTuple):
    truth: Attempt
    unprotected: Attempt
    protected: Attempt
    epsilon: float
    multiplier: float

    def figures(self) -> dict[str, Any]:
        """Means over the images, ready for JSON.

        Two controls say what likeness comes with no leak at all. `unrelated` compares each image
        with the other real ones, and `mismatched` with their protected reconstructions.
        """
        real, count = self.truth.images, len(self.truth.images)
        own = [(i, i) for i in range(count)]
        others = [(i, j) for i in range(count) for j in range(count) if i != j]

        def scores(attempt: Attempt, pairs: list[tuple[int, int]]) -> dict[str, float]:
            means = np.mean([compare(real[i], attempt.images[j]) for i, j in pairs], axis=0)
            labels = np.mean([self.truth.labels[i] == attempt.labels[j] for i, j in pairs])
            return Similarity(*means.tolist())._asdict() | {"label_accuracy": float(labels)}

        return {
            "images": count,
            "epsilon": self.epsilon,
            "noise_multiplier": self.multiplier,
            "unprotected": scores(self.unprotected, own),
            "protected": scores(self.protected, own),
            "unrelated": scores(self.truth, others),
            "mismatched": scores(self.protected, others),
        }

    def draw(self, path: Path) -> None:
        rows = {
            "The site's\nimage": self.truth,
            "Rebuilt,\nno protection": self.unprotected,
            f"Rebuilt,\nepsilon {self.epsilon:g}": self.protected,
        }
        count = min(_PICTURED, len(self.truth.images))
        figure = Figure(figsize=(1.4 + count, 3.2), layout="constrained")
        for row, (title, attempt) in zip(figure.subplots(3, count), rows.items(), strict=True):
            row[0].set_ylabel(title, rotation=0, ha="right", va="center")
            for axes, image in zip(row, attempt.images, strict=False):
                axes.imshow(image.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=1)
                axes.set(xticks=[], yticks=[])
        with files.replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)


def audit_images(
    path: Path,
    count: int = 8,
    epsilon: float = EPSILON,
    seed: int = 0,
    on_image: Callable[[], object] = lambda: None,
) -> ImageAudit:
    """Rebuild `count` random images of a dataset from LeNet-5's uploads, without and with noise."""
    network = NeuralNetwork(export("lenet5", describe(path).schema, seed))
    bundle = network.bundle
    records = open_records(path, bundle.schema, splits(path)[-1])
    if not 2 <= count <= len(records):
        raise InputError(f"the audit takes 2 to {len(records)} images, not {count}")
    chosen = np.random.default_rng(seed).choice(len(records), count, replace=False)
    schedule = Schedule(epsilon, sample_rate=1.0, steps=1)
    multiplier = schedule.base_multiplier(calibrated=False)
    offer = Offer("audit", bundle.digest, schedule, multiplier, masked=False)
    rng = Randomness.seeded(seed, "audit")
    rebuilt: dict[type[Site], list[tuple[Floats, int]]] = {NoiselessSite: [], Site: []}
    for index in chosen:
        for kind, results in rebuilt.items():
            sent = upload(kind, network, records.subset(np.array([index])), offer, rng)
            results.append(reconstruct(bundle, sent))
        on_image()
    off, on = (
        Attempt(np.stack([image for image, _ in results]), [label for _, label in results])
        for results in rebuilt.values()
    )
    truth = Attempt(records.batch(chosen), records.labels[chosen].tolist())
    return ImageAudit(truth, off, on, epsilon, offer.multiplier)


def upload(
    kind: type[Site], network: NeuralNetwork, records: Records, offer: Offer, rng: Randomness
) -> Floats:
    """The gradient that a site of this kind sends in a job's first round."""
    bundle = network.bundle
    settings = GatewaySettings(
        records=UNREAD,
        epsilon=offer.schedule.epsilon,
        allow_unmasked=True,
    )
    models = {bundle.digest: ApprovedModel(network, records)}
    site = kind("site", settings, models, None, rng, accounting.calibrate)
    assignments = {site.name: Assignment(weight=1, radius=len(records), step_size=1)}
    task = Task(offer, 1, bundle.weights, thresholds.initial(len(bundle.layers)), assignments)
    with closing(site.ledger):
        _, update = site.train(task, None)
    return update[: bundle.weights.size]


def reconstruct(bundle: Bundle, gradient: Floats) -> tuple[Floats, int]:
    """The image and label whose gradient points, in each layer, most nearly as `gradient` does.

    Directions are matched rather than values, so clipping alone hides nothing.
    """
    shape, sizes = bundle.schema.shape, [layer.size for layer in bundle.layers]
    module = BUILT_IN[bundle.model](shape, len(bundle.schema.classes))
    nn.utils.vector_to_parameters(torch.tensor(bundle.weights), module.parameters())
    # Only the true class's score has a negative gradient.
    label = int(bundle.parameters(gradient)["head.bias"].argmin())

    def directions(flat: torch.Tensor) -> torch.Tensor:
        return torch.cat(
            [nn.functional.normalize(part, dim=0) for part in torch.split(flat, sizes)]
        )

    target = directions(torch.tensor(gradient))

    def mismatch(pixels: Floats) -> tuple[float, Floats]:
        image = torch.tensor(pixels.reshape(1, *shape), dtype=torch.float32, requires_grad=True)
        loss = nn.functional.cross_entropy(module(image), torch.tensor([label]))
        parts = torch.autograd.grad(loss, list(module.parameters()), create_graph=True)
        distance = (directions(torch.cat([part.ravel() for part in parts])) - target).square().sum()
        distance += _SMOOTHNESS * sum(image.diff(dim=axis).square().sum() for axis in (2, 3))
        [slope] = torch.autograd.grad(distance, image)
        return distance.item(), slope.double().numpy().ravel()

    options = {"maxiter": _ITERATIONS, "ftol": 1e-12, "gtol": 0}
    start = np.full(np.prod(shape), 0.5)
    found = minimize(
        mismatch, start, jac=True, method="L-BFGS-B", bounds=Bounds(0, 1), options=options
    )
    return found.x.reshape(shape), label
