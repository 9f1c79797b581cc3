"""What the privacy guarantee needs of the clipped sum."""

import numpy as np
import pytest
import torch
from torch import nn

from fedsense.training.export import export
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Schema
from tests.training.export.oracle import network

SHAPE = (1, 12, 12)


@pytest.fixture(scope="module")
def net():
    """Each of the three ways to a norm: the gradient itself, Gram matrices, and |g| |a|."""
    torch.manual_seed(0)
    return network(
        nn.Sequential(
            nn.Conv2d(1, 8, 3),
            nn.MaxPool2d(3),
            nn.Conv2d(8, 24, 2),
            nn.GroupNorm(2, 24),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(96, 3),
        ),
        SHAPE,
    )


def records(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((count, *SHAPE), np.float32), rng.integers(3, size=count)


def clipped(net, inputs, labels, threshold=0.01):
    thresholds = np.full(len(net.bundle.layers), threshold)
    return net.clipped_sum(net.bundle.weights, inputs, labels, thresholds)


def layer_norms(net, gradient):
    edges = np.cumsum([layer.size for layer in net.bundle.layers])[:-1]
    return np.array([np.linalg.norm(part) for part in np.split(gradient.astype(float), edges)])


def test_no_records_give_zeros(net):
    inputs, labels = records(0)
    gradient, norms, losses = clipped(net, net.features(inputs), labels)
    assert gradient.shape == net.bundle.weights.shape
    assert not gradient.any()
    assert (norms.shape, losses.shape) == ((0, 4), (0,))
    assert net.scores(net.bundle.weights, inputs).shape == (0, 3)


def test_a_batch_of_many_chunks_is_the_sum_of_its_records(net):
    inputs, labels = records(2 * net.bundle.chunk + 1)
    whole = clipped(net, inputs, labels)
    singles = [clipped(net, x[None], y[None]) for x, y in zip(inputs, labels, strict=True)]
    np.testing.assert_allclose(whole.gradient, sum(s.gradient for s in singles), atol=1e-5)
    np.testing.assert_allclose(whole.norms, np.concatenate([s.norms for s in singles]), 1e-4)


@pytest.mark.parametrize("threshold", [1e-6, 0.01, 0.3])
def test_no_record_exceeds_a_threshold(net, threshold):
    inputs, labels = records(300)
    inputs *= 10 ** np.linspace(-20, 20, 300, dtype=np.float32)[:, None, None, None]
    norms = [
        layer_norms(net, clipped(net, x[None], y[None], threshold).gradient)
        for x, y in zip(inputs, labels, strict=True)
    ]
    assert threshold * (1 - 1e-5) < np.max(norms) <= threshold


def test_terms_that_cancel_in_a_gram_product_dont_hide_a_norm():
    """Two positions with huge, nearly equal inputs and opposite gradients."""
    torch.manual_seed(0)
    head = nn.Linear(48, 3).requires_grad_(False)
    head.weight[:, 24:] = -head.weight[:, :24]
    net = network(nn.Sequential(nn.Linear(30, 24, bias=False), nn.Flatten(), head), (1, 2, 30))
    rng = np.random.default_rng(0)
    for _ in range(100):
        x = 1e4 * rng.standard_normal(30) + rng.standard_normal((1, 1, 2, 30))
        norm = layer_norms(net, clipped(net, x, np.array([0])).gradient)
        assert 0 < norm <= 0.01


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("pixels", [np.s_[0, 5, 5], np.s_[:]], ids=["one", "all"])
def test_a_record_that_is_not_finite_adds_nothing(net, poison, pixels):
    inputs, labels = records(7)
    inputs[3][pixels] = poison
    found = clipped(net, inputs, labels)
    without = clipped(net, np.delete(inputs, 3, 0), np.delete(labels, 3))
    np.testing.assert_allclose(found.gradient, without.gradient, atol=1e-7)
    np.testing.assert_allclose(found.norms, np.insert(without.norms, 3, 0, axis=0), 1e-5)
    assert found.losses[3] == 0


def test_weights_that_overflow_give_zero(net):
    huge = np.full_like(net.bundle.weights, 3e38)
    assert not net.clipped_sum(huge, *records(5), np.ones(4)).gradient.any()


@pytest.mark.parametrize("thresholds", [[1, 1, 1], [1, 1, 1, 0], [1, 1, np.nan, 1]])
def test_bad_thresholds_are_refused(net, thresholds):
    with pytest.raises(ValueError, match="4 positive thresholds"):
        net.clipped_sum(net.bundle.weights, *records(1), np.array(thresholds))


def test_features_are_each_records_own():
    net = NeuralNetwork(export("scattering", Schema(SHAPE, ("a", "b"))))
    images, _ = records(70)
    before, alone = net.features(images)[33], net.features(images[33:34])[0]
    images[32], images[34] = np.nan, 1e6
    np.testing.assert_array_equal(net.features(images)[33], before)
    np.testing.assert_allclose(alone, before, atol=1e-5 * np.abs(before).max())
    assert net.features(images[:0]).shape == (0, 81 * 3 * 3)


@pytest.mark.parametrize("side", [100, 499, 512])
def test_the_norm_of_a_very_wide_layer_is_not_rounded_down(side):
    """Added one by one in float32, many equal squares come out short by parts in a thousand."""
    net = NeuralNetwork(export("logistic", Schema((1, side, side), ("a", "b"))))
    for value in np.linspace(0.1, 1, 12):
        gradient = clipped(net, np.full((1, 1, side, side), value), np.array([0])).gradient
        assert 0.01 * (1 - 1e-5) < layer_norms(net, gradient) <= 0.01
