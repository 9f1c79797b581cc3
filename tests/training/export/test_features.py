"""The fixed transforms that come before a model."""

import numpy as np
import pytest
from scipy import ndimage
from torch import nn

from fedsense.errors import InputError
from fedsense.training.export import export
from fedsense.training.export.scattering import wavelets
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Column, Schema


def features(model, schema, records):
    return NeuralNetwork(export(model, schema)).features(records)


def moduli(plane, scale):
    real, imaginary = np.split(wavelets(scale), 2)
    for wavelet in real + 1j * imaginary:
        yield np.abs(ndimage.convolve(plane, wavelet, mode="mirror"))[:: 2**scale, :: 2**scale]


def blur(plane, spacing, sides):
    rows, columns = np.indices(plane.shape) * spacing
    centres = [np.arange(0, side, 4) + (side - 1) % 4 / 2 for side in sides]
    for row in centres[0]:
        for column in centres[1]:
            distances = np.hypot(rows - row, columns - column)
            yield np.average(plane, weights=np.exp(-0.5 * (distances / 1.6) ** 2))


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 11, 14)])
def test_scattering_follows_its_definition(shape):
    image = np.random.default_rng(0).random(shape)
    expected = []
    for plane in image:
        fine = list(moduli(plane, 0))
        coarse = [m for source in (plane, *fine) for m in moduli(source, 1)]
        maps = [list(blur(m, 1, shape[1:])) for m in (plane, *fine)]
        maps += [list(blur(m, 2, shape[1:])) for m in coarse]
        orders = np.split(np.sqrt(maps), [1, 17])
        for order, norm, floor in zip(orders, (20, 45, 55), (0.01, 0.05, 0.05), strict=True):
            order -= order.mean()
            order -= 0.4 * (len(order) > 1) * order.mean(0)
            squares = np.sum(order**2 + floor**2)
            expected.extend(order.ravel() * norm / np.sqrt(len(image) * squares))
    found = features("scattering", Schema(shape, ("a", "b")), image[None])
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


@pytest.mark.parametrize("scale", [0, 1])
def test_each_wavelet_ignores_brightness_and_passes_its_own_direction(scale):
    real, imaginary = np.split(wavelets(scale), 2)
    spectra = np.abs(np.fft.fft2(real + 1j * imaginary, (128, 128)))
    peaks = np.fft.fftfreq(128)[[*np.unravel_index(spectra.reshape(8, -1).argmax(1), (128, 128))]]
    waves = 2 * np.pi * (peaks[0] + 1j * peaks[1])
    np.testing.assert_allclose(spectra[:, 0, 0], 0, atol=1e-12)
    np.testing.assert_allclose(np.abs(waves), 3 * np.pi / 4 / 2**scale, rtol=0.15)
    np.testing.assert_allclose(np.diff(np.angle(waves)), -np.pi / 8, atol=0.06)


def test_stated_ranges_and_categories_decide_a_tables_features():
    columns = Column("sex", categories=("f", "m", "x")), Column("age", (20, 100))
    rows = np.array([[0, 20], [2, 80], [1, 5000]])
    found = features("logistic", Schema((2,), ("a", "b"), columns), rows)
    np.testing.assert_allclose(found, [[-1, 1, 0, 0, 0], [0.5, 0, 0, 1, 0], [1, 0, 1, 0, 0]])


def test_an_empty_cell_is_neutral_and_flagged():
    columns = Column("sex", categories=("f", "m")), Column("age", (20, 100)), Column("dose")
    schema, empty = Schema((3,), ("a", "b"), columns), np.full((1, 3), np.nan)
    assert features("logistic", schema, empty).tolist() == [[0] * 7 + [1, 1]]
    assert features(nn.Linear(3, 2), schema, empty).tolist() == [[-1, 0, 0]]


@pytest.mark.parametrize(
    ("model", "schema", "message"),
    [
        ("scattering", Schema((1, 8, 8), ("a", "b")), "9 pixels"),
        ("lenet5", Schema((1, 8, 8), ("a", "b")), "12 pixels"),
        ("resnet18", Schema((1,), ("a", "b"), (Column("x"),)), "use logistic or mlp"),
    ],
)
def test_a_model_that_cant_take_the_records_says_so(model, schema, message):
    with pytest.raises(InputError, match=message):
        export(model, schema)


def test_a_users_module_gets_one_value_for_each_column():
    columns = Column("sex", categories=("f", "m", "x")), Column("age", (20, 100)), Column("dose")
    found = features(nn.Linear(3, 2), Schema((3,), ("a", "b"), columns), np.array([[2, 0, -70]]))
    assert found.tolist() == [[2, -1, -70]]


def test_a_number_with_no_range_shows_relative_change_alike_in_any_unit():
    rows = np.array([[0.1], [0.12], [5e4], [6e4], [-50], [-60], [0], [3e38]])
    found = features("logistic", Schema((1,), ("a", "b"), (Column("x"),)), rows)
    np.testing.assert_allclose(np.square(found).sum(axis=1), 2, rtol=1e-4)
    steps = np.linalg.norm(found[1:6:2] - found[:6:2], axis=1)
    np.testing.assert_allclose(steps, np.hypot(0.5, 2) * np.log(1.2), rtol=0.01)
