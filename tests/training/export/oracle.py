"""torch's autograd, one record at a time and in float64, as the judge of an exported graph."""

import copy

import numpy as np
import torch
from torch import nn

from fedsense.training.export import export
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Schema

CLASSES = ("a", "b", "c")


class Function(nn.Module):
    """A module whose forward is `function(self, x)`, with these layers as attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def network(module, shape=(3, 9, 8)):
    return NeuralNetwork(export(module, Schema(shape, CLASSES)))


def per_record(module, layers, inputs, labels):
    """Each layer's gradients, (records, size), and the losses."""
    module = copy.deepcopy(module).double().train()
    parameters = [[module.get_parameter(p.name) for p in layer.parameters] for layer in layers]
    losses, gradients = [], [[] for _ in layers]
    for x, y in zip(torch.tensor(inputs).double(), torch.tensor(labels), strict=True):
        module.zero_grad()
        loss = nn.functional.cross_entropy(module(x[None].clone()), y[None])
        loss.backward()
        losses.append(loss.item())
        for rows, layer in zip(gradients, parameters, strict=True):
            rows.append(np.concatenate([p.grad.numpy().ravel() for p in layer]))
    return [np.array(rows) for rows in gradients], losses


def assert_matches_autograd(module, shape=(3, 9, 8), records=6):
    """Half the records are clipped in each layer. Each layer's sum must be right to 1e-5."""
    net = network(module, shape)
    bundle, rng = net.bundle, np.random.default_rng(0)
    trainable = sum(p.numel() for p in module.parameters() if p.requires_grad)
    assert bundle.weights.size == trainable
    inputs = rng.standard_normal((records, *shape), np.float32)
    labels = rng.integers(len(CLASSES), size=records)
    gradients, losses = per_record(module, bundle.layers, inputs, labels)
    norms = np.stack([np.linalg.norm(rows, axis=1) for rows in gradients], axis=1)
    thresholds = np.median(norms, axis=0)

    found = net.clipped_sum(bundle.weights, inputs, labels, thresholds)

    np.testing.assert_allclose(found.losses, losses, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(found.norms / thresholds, norms / thresholds, rtol=1e-5, atol=1e-5)
    sums = np.split(found.gradient, np.cumsum([layer.size for layer in bundle.layers])[:-1])
    for i, layer in enumerate(bundle.layers):
        expected = np.minimum(1, thresholds[i] / norms[:, i]) @ gradients[i]
        error = np.linalg.norm(sums[i] - expected) / np.linalg.norm(expected)
        assert error < 1e-5, layer.name
