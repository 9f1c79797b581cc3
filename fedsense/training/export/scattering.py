"""A wavelet scattering transform of two scales and eight angles, as convolutions in ONNX.

After Bruna and Mallat, "Invariant scattering convolution networks" (2013), as Tramer and Boneh use
it in "Differentially private learning needs better features" (2021). With psi_j a Morlet wavelet at
scale 2^j and phi a Gaussian blur, each channel x becomes 81 maps in three orders, sampled at every
fourth pixel:

    x * phi,    |x * psi_j| * phi  (2 x 8),    ||x * psi_0| * psi_1| * phi  (8 x 8)
"""

import numpy as np

from fedsense.arrays import Floats
from fedsense.errors import InputError
from fedsense.training.export.graph import BATCH, Tensor

ANGLES = 8  # as in Tramer and Boneh (2021)
_MAPS = (1, 2 * ANGLES, ANGLES**2)  # in each order
_NORMS = (20.0, 45.0, 55.0)  # the most that each order is given, over all of an image's channels
_FLOORS = (0.01, 0.05, 0.05)  # an order this faint stays faint, or its noise would be blown up
_SHARED = 0.4  # how much of the maps' common part is removed
_WIDTH = 0.8  # of the finest wavelet along its wave, in pixels; across it, twice that
_BLUR = 1.6  # in pixels: 0.8 times the coarser scale, as is usual for Morlet wavelets
_RADII = (4, 8)  # where each scale's wavelets are cut off
_SMALLEST_SIDE = _RADII[1] + 1


def scattering(images: Tensor) -> Tensor:
    """(records, channels, height, width) to normalised features, (records, features)."""
    _, channels, height, width = images.shape
    if min(height, width) < _SMALLEST_SIDE:
        raise InputError(f"scattering needs images of {_SMALLEST_SIDE} pixels a side or more")
    planes = images.reshape(-1, 1, height, width)
    fine = _moduli(planes, 0)
    second = _moduli(fine.reshape(-1, 1, height, width), 1)
    first = (
        _blur(fine, ANGLES, height, width, 1),
        _blur(_moduli(planes, 1), ANGLES, height, width, 2),
    )
    orders = [
        _blur(planes, 1, height, width, 1),
        images.graph.op("Concat", *first, axis=1),
        _blur(second, ANGLES**2, height, width, 2),
    ]
    positions = -(-height // 4) * -(-width // 4)
    parts = [
        _whiten(order, maps, positions, norm / channels**0.5, floor)
        for order, maps, norm, floor in zip(orders, _MAPS, _NORMS, _FLOORS, strict=True)
    ]
    features = images.graph.op("Concat", *parts, axis=1)
    return features.reshape(BATCH, channels * sum(_MAPS) * positions)


def wavelets(scale: int) -> Floats:
    """Morlet wavelets, (2 x angles, side, side): the real parts, then the imaginary."""
    radius, width = _RADII[scale], _WIDTH * 2**scale
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    angles = (ANGLES // 2 - 1 - np.arange(ANGLES))[:, None, None] * np.pi / ANGLES
    along = rows * np.cos(angles) + columns * np.sin(angles)
    across = columns * np.cos(angles) - rows * np.sin(angles)
    envelope = np.exp(-(along**2 + (across / 2) ** 2) / (2 * width**2)) / (4 * np.pi * width**2)
    wave = envelope * np.exp(1j * along * 3 * np.pi / 4 / 2**scale)
    wave -= envelope * wave.sum((1, 2), keepdims=True) / envelope.sum((1, 2), keepdims=True)
    return np.concatenate([wave.real, wave.imag])


def _moduli(planes: Tensor, scale: int) -> Tensor:
    """|plane * psi| at each angle, sampled at every 2^scale pixels."""
    padded = planes.op("Pad", [_RADII[scale]] * 4, None, [2, 3], mode="reflect")
    parts = padded.op("Conv", wavelets(scale)[:, None], strides=[2**scale] * 2)
    real, imaginary = planes.graph.ops(2, "Split", parts * parts, axis=1, num_outputs=2)
    return (real + imaginary).op("Sqrt")


def _whiten(order: Tensor, maps: int, positions: int, norm: float, floor: float) -> Tensor:
    """Remove some of what a plane's maps share, which would otherwise use up the clipped norm."""
    roots = order.reshape(-1, maps, positions).op("Abs").op("Sqrt")
    roots = roots - roots.mean(1, 2, keep=True)
    if maps > 1:
        roots = roots - roots.mean(1, keep=True) * _SHARED
    length = ((roots * roots).sum(1, 2, keep=True) + maps * positions * floor**2).op("Sqrt")
    return (roots / (length / norm)).reshape(-1, maps * positions)


def _blur(maps: Tensor, count: int, height: int, width: int, spacing: int) -> Tensor:
    """Blur `count` maps of each plane, whose samples are `spacing` pixels apart, and flatten."""
    down, across = (_blur_matrix(side, spacing) for side in (height, width))
    rows = maps.reshape(-1, down.shape[1], across.shape[1]) @ across.T
    return (maps.graph.constant(down) @ rows).reshape(-1, count * len(down) * len(across))


def _blur_matrix(side: int, spacing: int) -> Floats:
    centres = np.arange(0, side, 4)
    centres = centres + (side - 1 - centres[-1]) / 2
    weights = np.exp(-((centres[:, None] - np.arange(0, side, spacing)) ** 2) / (2 * _BLUR**2))
    matrix: Floats = weights / weights.sum(axis=1, keepdims=True)
    return matrix
