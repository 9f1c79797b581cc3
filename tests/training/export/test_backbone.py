"""Frozen parts that come first, and the way back to torch."""

import numpy as np
import pytest
import torch
from torch import nn

from fedsense.training.bundle import Bundle
from fedsense.training.export import export, state_dict
from fedsense.training.network import NeuralNetwork
from fedsense.training.predictor import Predictor
from fedsense.training.schema import Schema

SCHEMA = Schema((1, 8, 8), ("a", "b", "c"))
IMAGES, LABELS = np.random.default_rng(0).random((5, 1, 8, 8), np.float32), np.arange(5) % 3


def frozen_norm(channels):
    norm = nn.BatchNorm2d(channels)
    for values in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        nn.init.uniform_(values, 0.5, 2)
    return norm.requires_grad_(False)


class Net(nn.Module):
    """Its attention has no rule of ours, so only the backbone's path can export it."""

    def __init__(self, mixing=False):
        super().__init__()
        self.conv, self.norm, self.mixing = nn.Conv2d(1, 4, 3), frozen_norm(4), mixing
        self.keys = nn.Linear(36, 36)
        self.requires_grad_(False)
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), frozen_norm(4), nn.Tanh())
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        x = self.norm(self.conv(x)).flatten(2)
        x = (torch.softmax(self.keys(x) @ x.transpose(1, 2), -1) @ x).unflatten(2, (6, 6))
        x = x + 1e-5 * x.mean(0) if self.mixing else x
        return self.head(self.block(x).mean((2, 3)))


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return Net()


@pytest.fixture(scope="module")
def bundle(net):
    return Bundle.from_bytes(export(net, SCHEMA).to_bytes())


def test_the_frozen_part_becomes_features_and_the_rest_gets_torchs_gradients(net, bundle):
    network = NeuralNetwork(bundle)
    inputs = network.features(IMAGES)
    assert (inputs.shape, [layer.name for layer in bundle.layers]) == (
        (5, 4, 6, 6),
        ["block.0", "head"],
    )
    loss = nn.functional.cross_entropy(
        net.eval()(torch.tensor(IMAGES)), torch.tensor(LABELS), reduction="sum"
    )
    expected = torch.autograd.grad(loss, [p for p in net.parameters() if p.requires_grad])
    found = network.clipped_sum(bundle.weights, inputs, LABELS, np.full(2, np.inf)).gradient
    np.testing.assert_allclose(found, torch.cat([part.ravel() for part in expected]), atol=1e-5)


def test_a_finished_model_goes_back_into_its_module(bundle, tmp_path):
    weights = np.random.default_rng(0).standard_normal(bundle.weights.size, np.float32)
    (tmp_path / "m.onnx").write_bytes(bundle.to_onnx(weights))
    torch.manual_seed(0)
    again = Net().eval()
    assert not again.load_state_dict(state_dict(tmp_path / "m.onnx"), strict=False).unexpected_keys
    expected = again(torch.tensor(IMAGES)).softmax(1).detach()
    np.testing.assert_allclose(
        Predictor(tmp_path / "m.onnx").probabilities(IMAGES), expected, atol=1e-5
    )


def test_a_frozen_part_that_mixes_a_batch_is_never_given_one():
    network = NeuralNetwork(export(Net(mixing=True), SCHEMA))
    spoilt = np.concatenate([IMAGES, 1e6 * IMAGES])
    assert network.features(spoilt)[:5].tobytes() == network.features(IMAGES).tobytes()


def test_records_that_bypass_the_frozen_part_leave_the_module_whole():
    class Bypassed(nn.Module):
        def __init__(self):
            super().__init__()
            self.fixed, self.head = nn.Linear(64, 64).requires_grad_(False), nn.Linear(64, 3)

        def forward(self, x):
            return self.head(self.fixed(x.flatten(1))) + x[:, 0, 0, :3]

    assert export(Bypassed(), SCHEMA).graphs.features is None
