"""The whole private step beside Opacus, and the scattering transform, on one thread.

A step takes a batch in memory to new weights: each record's gradient, clipping, summing, noise and
the update. Ours draws cryptographic noise, and Opacus its faster default. The contestants take
turns, and each gets the median of its CPU times. Opacus loses much of its time to page faults, so
the race is run again with glibc told to keep the memory that is freed.
"""

import ctypes
import time
import warnings
from functools import partial
from statistics import median

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fedsense.privacy.randomness import Randomness
from fedsense.training.export import BUILT_IN, export
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Schema
from fedsense.training.step import noisy_sum

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
CLASSES = tuple("0123456789")
OPACUS_MODES = ("hooks", "functorch", "ew", "ghost")
CASES = [  # model, image shape, batch, steps in a turn, turns
    ("lenet5", (1, 28, 28), 64, 10, 15),
    ("lenet5", (1, 28, 28), 750, 2, 7),
    ("lenet5", (3, 32, 32), 64, 10, 9),
    ("resnet18", (3, 32, 32), 64, 1, 5),
]


def our_step(model, images, labels):
    network = NeuralNetwork(export(model, Schema(images.shape[1:], CLASSES)))
    weights = network.bundle.weights.copy()
    thresholds = np.full(len(network.bundle.layers), 0.1)
    rng = Randomness()

    def step():
        noisy = noisy_sum(network, weights, [(images, labels)], thresholds, 1.0, rng)
        weights[:] -= 0.01 / len(images) * noisy[: weights.size]

    return step


def opacus_step(mode, model, images, labels):
    images, labels = torch.tensor(images), torch.tensor(labels)
    module, loss = BUILT_IN[model](images.shape[1:], len(CLASSES)), nn.CrossEntropyLoss()
    module, optimizer, *rest = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), 0.01),
        criterion=loss,
        data_loader=DataLoader(TensorDataset(images, labels), len(images)),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    loss = rest[0] if mode == "ghost" else loss

    def step():
        loss(module(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def cpu_seconds(work, repeats):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def race(title, rng):
    print(f"| {title} | fedsense | {' | '.join(OPACUS_MODES)} | Against the best |")
    print("|---" * (3 + len(OPACUS_MODES)) + "|")
    for model, shape, batch, repeats, turns in CASES:
        data = model, rng.random((batch, *shape), np.float32), rng.integers(10, size=batch)
        steps = [our_step(*data), *(opacus_step(mode, *data) for mode in OPACUS_MODES)]
        times = [[cpu_seconds(step, repeats) for step in steps] for _ in range(1 + turns)]
        rates = [batch / median(column) for column in zip(*times[1:], strict=True)]
        print(
            f"| {model}, {'x'.join(map(str, shape))}, batch {batch} | "
            f"{' | '.join(f'{rate:,.0f}' for rate in rates)} | {rates[0] / max(rates[1:]):.1f}x |",
            flush=True,
        )
    print()


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    race("As installed", rng)
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    race("Freed memory kept", rng)
    print("| Scattering | Images per CPU second |\n|---|---|")
    for shape in [(1, 28, 28), (3, 32, 32), (3, 64, 64)]:
        network = NeuralNetwork(export("scattering", Schema(shape, CLASSES)))
        work = partial(network.features, rng.random((200, *shape), np.float32))
        seconds = median(cpu_seconds(work, 1) for _ in range(5))
        print(f"| {'x'.join(map(str, shape))} | {200 / seconds:,.0f} |")


if __name__ == "__main__":
    main()
