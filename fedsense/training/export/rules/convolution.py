"""Convolutions, as a matrix product with the patches that the kernel sees (im2col).

On a large map each record gets its own product, and its gradient is formed. On a small map with
many channels, as deep in a ResNet, the whole batch shares one product and no gradient is formed.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Integers
from fedsense.training.export import gradients
from fedsense.training.export.graph import BATCH, Tensor
from fedsense.training.export.rules.rule import RULES, Gradients, Step, per_axis

_Product = tuple[Tensor, Callable[[Tensor], Tensor]]
"""The outputs, and from their gradient, each record's gradient of the weights."""


class Axis(NamedTuple):
    """How a kernel moves along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def slack(self) -> int:
        """How far the kernel can move."""
        return self.before + self.size + self.after - self.dilation * (self.kernel - 1) - 1

    @property
    def positions(self) -> int:
        return self.slack // self.stride + 1

    def shifts(self) -> list[slice]:
        """What each tap reads of the padded axis, over all positions."""
        starts = range(0, self.kernel * self.dilation, self.dilation)
        return [slice(start, start + self.slack + 1, self.stride) for start in starts]


def convolution(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
) -> Step:
    outputs, kernel = weight.shape[0], weight.shape[2:]
    stride, dilation = per_axis(rank, x, stride, dilation)
    if isinstance(padding, str):
        total = np.subtract(kernel, 1) * dilation * (padding == "same")
        before, after = (total // 2).tolist(), (total - total // 2).tolist()
    else:
        before, after = per_axis(rank, x, padding, padding)
    axes = list(map(Axis, x.shape[2:], kernel, stride, dilation, before, after))
    positions = prod(axis.positions for axis in axes)
    small = groups == 1 and prod(x.shape[2:]) <= outputs
    if small and gradients.prefers_gram(positions, outputs, prod(weight.shape[1:])):
        y, backward = _by_batch(x, weight, axes)
    else:
        y, backward = _by_record(x, weight, axes, groups)
    y = y.reshape(BATCH, outputs, positions)
    y = y + bias.reshape(outputs, 1) if bias else y
    return y.reshape(BATCH, outputs, *(axis.positions for axis in axes)), lambda g: [
        *backward(g),
        (bias, gradients.summed(g.reshape(BATCH, outputs, positions), 2)),
    ]


def _by_record(x: Tensor, weight: Tensor, axes: list[Axis], groups: int) -> Step:
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    padded = x.op("Pad", pads, None, list(range(2, len(x.shape)))) if any(pads) else x
    outputs, channels, *kernel = weight.shape
    if (
        len(axes) == 2
        and groups == axes[0].stride == 1 < kernel[0]
        and 2 * outputs < channels * kernel[1]
    ):
        y, products = _times_rows(padded, weight, *axes)
    else:
        y, products = _times_patches(padded, weight, axes, groups)

    def backward(g: Tensor) -> Gradients:
        spread = g.op(
            "ConvTranspose",
            weight,
            group=groups,
            strides=[axis.stride for axis in axes],
            dilations=[axis.dilation for axis in axes],
            pads=pads,
            output_padding=[axis.slack % axis.stride for axis in axes],
        )
        return [
            (x, spread),
            (weight, gradients.explicit(products(g).reshape(BATCH, prod(weight.shape)))),
        ]

    return y, backward


def _times_patches(padded: Tensor, weight: Tensor, axes: list[Axis], groups: int) -> _Product:
    rows, columns = weight.shape[0] // groups, prod(weight.shape[1:])
    positions = prod(axis.positions for axis in axes)
    patches = _patches(padded, axes).reshape(BATCH, groups, columns, positions)
    return (
        weight.reshape(groups, rows, columns) @ patches,
        lambda g: g.reshape(BATCH, groups, rows, positions) @ patches.transpose(0, 1, 3, 2),
    )


def _times_rows(padded: Tensor, weight: Tensor, down: Axis, across: Axis) -> _Product:
    """The input is shifted across, and the outputs down. With few outputs, that copies less."""
    outputs, channels, height, width = weight.shape
    rows, positions = down.before + down.size + down.after, down.positions * across.positions
    whole = Axis(rows, kernel=1, stride=1, dilation=1, before=0, after=0)
    patches = _patches(padded, [whole, across]).reshape(
        BATCH, channels * width, rows * across.positions
    )
    by_tap = weight.transpose(2, 0, 1, 3).reshape(height * outputs, channels * width) @ patches
    starts = [shift.start * across.positions for shift in down.shifts()]
    parts = [
        by_tap.op("Slice", [tap * outputs, start], [(tap + 1) * outputs, start + positions], [1, 2])
        for tap, start in enumerate(starts)
    ]

    def products(g: Tensor) -> Tensor:
        g = g.reshape(BATCH, outputs, positions)
        shifted = [g.op("Pad", [start, starts[-1] - start], None, [2]) for start in starts]
        found = g.graph.op("Concat", *shifted, axis=1) @ patches.transpose(0, 2, 1)
        return found.reshape(BATCH, height, outputs, channels, width).transpose(0, 2, 3, 1, 4)

    return padded.graph.op("Sum", *parts), products


def _patches(padded: Tensor, axes: list[Axis]) -> Tensor:
    """(records x channels, taps, *positions). Stacking shifts one axis at a time copies least."""
    sizes = [axis.before + axis.size + axis.after for axis in axes]
    stack = padded.reshape(-1, 1, *sizes)
    for i, axis in reversed(list(enumerate(axes))):
        if axis.kernel == axis.stride == 1:
            continue
        shifts = [stack.op("Slice", [s.start], [s.stop], [2 + i], [s.step]) for s in axis.shifts()]
        stack = stack.graph.op("Concat", *shifts, axis=1)
    return stack


def _by_batch(x: Tensor, weight: Tensor, axes: list[Axis]) -> Step:
    """Records go last here, so that gathering patches copies runs of them."""
    outputs, channels, area = weight.shape[0], x.shape[1], prod(x.shape[2:])
    reads = _reads(axes)
    taps, positions = reads.shape
    matrix = weight.reshape(outputs, channels * taps)
    padded = x.reshape(BATCH, channels, area).op("Pad", [0, 1], None, [2])
    patches = padded.transpose(1, 2, 0).op("Gather", reads, axis=1).reshape(channels * taps, -1)

    def backward(g: Tensor) -> Gradients:
        def columns(values: Tensor) -> Tensor:
            return values.transpose(1, 2, 0).reshape(outputs, -1)

        g = g.reshape(BATCH, outputs, positions)
        spread = matrix.op("Gemm", columns(g), transA=1).reshape(channels, reads.size, -1)
        spread = np.equal.outer(np.arange(area), reads.ravel()) @ spread
        # Two patches' product is the sum, over the taps, of the products of the pixels they read.
        pairs = reads[:, :, None] * (area + 1) + reads[:, None, :]
        pixels = (padded.transpose(0, 2, 1) @ padded).reshape(BATCH, (area + 1) ** 2)
        gram = pixels.transpose(1, 0).op("Gather", pairs).sum(0).transpose(2, 0, 1)

        def weighted_sum(factors: Tensor) -> Tensor:
            return columns(g * factors.reshape(BATCH, 1, 1)).op("Gemm", patches, transB=1)

        norms = gradients.gram_norms(g.transpose(0, 2, 1) @ g, gram, positions)
        return [
            (x, spread.transpose(2, 0, 1).reshape(*x.shape)),
            (weight, gradients.PerRecord(norms, weighted_sum)),
        ]

    return (matrix @ patches).reshape(outputs, positions, -1).transpose(2, 0, 1), backward


def _reads(axes: list[Axis]) -> Integers:
    """(taps, positions): the pixel that each tap reads at each position. Padding comes last."""
    sizes = [axis.size for axis in axes]
    pixels = np.arange(prod(sizes)).reshape(sizes)
    padded = np.pad(pixels, [(a.before, a.after) for a in axes], constant_values=pixels.size)
    taps = product(*(axis.shifts() for axis in axes))
    return np.array([padded[tap].ravel() for tap in taps])


RULES["conv1d"] = partial(convolution, 1)
RULES["conv2d"] = partial(convolution, 2)
