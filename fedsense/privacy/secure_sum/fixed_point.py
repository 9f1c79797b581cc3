"""Vectors as integers that add up without overflow, followed by a check word.

The check word is the sum of the entries, with wrap-around. It adds up as they do, so a total in
which a mask failed to cancel, or an upload was damaged, does not pass for a right one.
"""

import math

import numpy as np

from fedsense.arrays import Floats, Integers
from fedsense.privacy.summation import Abandoned, Refused, Terms

_CHUNK = 2**13  # entries, few enough to stay in the processor's cache


def resolution(terms: Terms) -> float:
    """Entries are rounded to the nearest multiple of this power of two, with ties to even."""
    mantissa, exponent = math.frexp(terms.bound)
    whole_bits = exponent - (mantissa == 0.5) + len(terms.devices).bit_length()
    return 2.0 ** max(whole_bits - (terms.bits - 1), -1000)


def zeros(terms: Terms) -> Integers:
    return np.zeros(terms.length + 1, f"<i{terms.bits // 8}")


def encode(vector: Floats, terms: Terms) -> Integers:
    if vector.shape != (terms.length,):
        raise Refused(f"the sum has {terms.length} entries and this device has {vector.size}")
    if not float(np.maximum(vector.max(initial=0), -vector.min(initial=0))) <= terms.bound:
        raise Refused(f"an entry is not finite, or is beyond the sum's bound of {terms.bound:g}")
    words, scale = zeros(terms), 1 / resolution(terms)
    entries = words[:-1]
    for start in range(0, terms.length, _CHUNK):
        scaled = np.multiply(vector[start : start + _CHUNK], scale, dtype=np.float64)
        entries[start : start + _CHUNK] = np.rint(scaled, out=scaled)
    words[-1] = entries.sum(dtype=words.dtype)
    return words


def decode(words: Integers, count: int, terms: Terms) -> Floats:
    """The total of `count` encoded vectors."""
    entries, step = words[:-1], resolution(terms)
    if entries.sum(dtype=words.dtype) != words[-1]:
        raise Abandoned("the total fails its check: an upload was damaged or wrongly masked")
    largest = max(int(entries.max(initial=0)), -int(entries.min(initial=0)))
    if largest > count * math.ceil(terms.bound / step):
        raise Abandoned(f"a device went beyond the sum's bound of {terms.bound:g}")
    return entries * step
