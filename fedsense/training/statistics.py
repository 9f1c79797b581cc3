"""A private description of a site's patients: their count, and a histogram of every column.

A record adds 1 to the count and to one bin of each histogram, all over the root of how many such
parts there are. So it is one `measurement`. The bins follow from the schema alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fedsense.arrays import Flags, Floats, Integers
from fedsense.training import estimates
from fedsense.training.estimates import Z_90, NoisyFigure
from fedsense.training.records import Records
from fedsense.training.schema import Column, Schema

EPSILON = 1.0  # a job's default: it leaves 2.7 of a budget of 3

_DECADES = 10.0 ** np.arange(-3, 7)
_COARSE = np.outer(_DECADES, [1, 2, 5]).ravel()
_FINE = np.outer(_DECADES, [1, 1.5, 2, 3, 5, 7]).ravel()
_BINS_IN_SPAN = 8
# In standard deviations. Noise lifts one empty bin in three million past the first, which matters
# as a column has some sixty of them. Next to a bin that is surely occupied, the second will do.
_OCCUPIED, _ADJOINING = 5.0, 2.5
# How far two sites' shares must differ to be named. Wrong units part histograms wholly, and a
# category under another name moves all of its share; real cohorts seldom differ by as much.
_APART = {"numbers": 0.6, "words": 0.3}
_MANY_UNLISTED = 0.05
_SURE = 3.0  # standard errors


class Bins(NamedTuple):
    """One histogram's. The last is for empty cells, and with categories the one before is other."""

    column: Column
    edges: Floats  # between the bins of a number

    @property
    def names(self) -> list[str]:
        if self.column.categories:
            return [*self.column.categories, "(unlisted)", "(missing)"]
        inner = (f"{low:g} to {high:g}" for low, high in pairwise(self.edges))
        return [f"under {self.edges[0]:g}", *inner, f"{self.edges[-1]:g} and up", "(missing)"]

    @property
    def size(self) -> int:
        return 2 + (len(self.column.categories) or len(self.edges))

    def of(self, values: Floats) -> Integers:
        if self.column.categories:
            found = np.where(values < 0, self.size - 2, np.nan_to_num(values))
        else:
            found = np.searchsorted(self.edges.astype(np.float32), values, side="right")
        return np.where(np.isnan(values), self.size - 1, found).astype(np.int64)


class Histogram(Struct, frozen=True):
    """The noisy distribution of one column.

    `shares` are of all patients, and are None where noise hides how many those are.
    """

    column: str
    bins: list[str]
    counts: list[NoisyFigure]
    shares: list[NoisyFigure] | None
    occupied: list[bool]  # whether each count is more than noise could make


class Description(Struct, frozen=True):
    patients: NoisyFigure
    histograms: list[Histogram]  # the classes first, where the task has a column of them


class Difference(Struct, frozen=True):
    site: str
    column: str
    what: str


class Statistics(Struct, frozen=True):
    pooled: Description
    sites: dict[str, Description]
    differences: list[Difference]


def bins(schema: Schema) -> list[Bins]:
    label = [Column(schema.label, categories=schema.classes)] * schema.has_class_column
    return [Bins(column, _edges(column)) for column in (*label, *schema.outcomes, *schema.columns)]


def length(schema: Schema) -> int:
    return 1 + sum(each.size for each in bins(schema))


def vectors(schema: Schema, records: Records, part: Integers) -> Floats:
    """Each record's part in its site's description, (records, `length`), of norm 1."""
    columns = [records.labels[part].astype(float)] * schema.has_class_column
    columns += list(records.outcomes[part].T)
    if schema.columns:
        columns += list(records.batch(part).T)
    flags = [
        each.of(values)[:, None] == np.arange(each.size)
        for each, values in zip(bins(schema), columns, strict=True)
    ]
    found: Floats = np.hstack([np.ones((len(part), 1)), *flags]) / sqrt(1 + len(flags))
    return found


def read(schema: Schema, sums: Mapping[str, tuple[Floats, float]]) -> Statistics:
    """From each site's noisy sum, and the standard deviation of its noise."""
    layout = bins(schema)
    sites = {site: _describe(layout, *measured) for site, measured in sums.items()}
    total = np.sum([values for values, _ in sums.values()], axis=0)
    pooled = _describe(layout, total, hypot(*(deviation for _, deviation in sums.values())))
    differences = [
        Difference(site, each.column.name, what)
        for place, each in enumerate(layout)
        for site, what in _odd_sites(each, {s: d.histograms[place] for s, d in sites.items()})
    ]
    return Statistics(pooled, sites, differences)


def with_spans(schema: Schema, found: Statistics) -> Schema:
    """`schema`, with a range and a typical span for each number, from the sites that agree."""
    odd = {(difference.site, difference.column) for difference in found.differences}
    spanned = {}
    for place, (column, edges) in enumerate(bins(schema)):
        agreeing = [
            site.histograms[place]
            for name, site in found.sites.items()
            if (name, column.name) not in odd
        ]
        if column.categories or not agreeing:
            continue
        counts = np.sum([_counts(histogram) for histogram in agreeing], axis=0)[1:-2]
        counts *= _occupied(counts, hypot(*(h.counts[0].error for h in agreeing)))
        if counts.any():
            typical, whole = _span(edges, counts, 0.1), _span(edges, counts, 0.005)
            spanned[column.name] = replace(column, limits=column.limits or whole, typical=typical)
    columns = tuple(spanned.get(column.name, column) for column in schema.columns)
    return replace(schema, columns=columns)


def _edges(column: Column) -> Floats:
    """Round numbers of every size, so that any unit shows. A known span gets even bins."""
    span = column.typical or column.limits
    positive = _COARSE if span else _FINE
    edges = np.concatenate([-_DECADES[2:7], [0], positive])
    if span:
        edges = np.append(
            edges[(edges < span[0]) | (edges > span[1])], np.linspace(*span, _BINS_IN_SPAN + 1)
        )
    return np.unique([float(f"{edge:.6g}") for edge in edges])


def _describe(layout: Sequence[Bins], sums: Floats, multiplier: float) -> Description:
    scale = sqrt(1 + len(layout))
    patients, deviation = float(sums[0]) * scale, multiplier * scale
    parts = np.split(sums[1:].astype(float) * scale, np.cumsum([each.size for each in layout])[:-1])

    def share(count: float) -> NoisyFigure:
        return estimates.of_count(
            count / patients, deviation * hypot(1, count / patients) / patients
        )

    histograms = [
        Histogram(
            each.column.name,
            each.names,
            [estimates.of_count(count, deviation) for count in counts],
            [share(count) for count in counts] if patients > _SURE * deviation else None,
            _occupied(counts, deviation).tolist(),
        )
        for each, counts in zip(layout, parts, strict=True)
    ]
    return Description(estimates.of_count(patients, deviation), histograms)


def _odd_sites(each: Bins, sites: Mapping[str, Histogram]) -> Iterator[tuple[str, str]]:
    """Each site that differs from most of the others, and how."""
    shares = {site: h.shares for site, h in sites.items() if h.shares}
    for site, own in shares.items():
        others = [other for other in shares if other != site]
        histogram, unlisted = sites[site], own[-2]
        emptier = sum(own[-1].exceeds(shares[o][-1], 0.5, _SURE) for o in others)
        apart = [other for other in others if _apart(each, histogram, sites[other])]
        if (
            each.column.categories
            and not each.column.others
            and unlisted.value > max(_MANY_UNLISTED, _SURE * unlisted.error)
        ):
            yield site, f"{unlisted.value:.0%} of its values are none of the schema's"
        elif 2 * emptier > len(others):
            yield site, f"{min(1, own[-1].value):.0%} of its cells are empty"
        elif 2 * len(apart) > len(others):
            theirs = np.sum([_filled(sites[other]) for other in apart], axis=0)
            here, there = (_middle(each, counts) for counts in (_filled(histogram), theirs))
            subject = "" if each.column.categories else "the median is "
            yield site, f"{subject}{here} here, and {there} elsewhere"


def _apart(each: Bins, first: Histogram, second: Histogram) -> bool:
    """Whether some set of categories, or all numbers below some edge, differ much in share."""
    counts = np.stack([_filled(first), _filled(second)])
    errors = np.array([first.counts[0].error, second.counts[0].error])
    totals = counts.sum(axis=1)
    if (totals < 1.5 * _OCCUPIED * errors).any():
        return False
    gaps = counts[0] / totals[0] - counts[1] / totals[1]
    gap = np.abs(gaps).sum() / 2 if each.column.categories else np.abs(gaps.cumsum()).max()
    # Bins that noise has hidden would have held about one standard deviation each.
    margin = Z_90 * float(np.linalg.norm(errors / totals))
    return bool(gap > _APART["words" if each.column.categories else "numbers"] + margin)


def _counts(histogram: Histogram) -> Floats:
    return np.array([count.value for count in histogram.counts])


def _filled(histogram: Histogram) -> Floats:
    """The counts of cells that aren't empty, with 0 for any that could be noise alone."""
    return np.where(histogram.occupied, _counts(histogram), 0)[:-1]


def _occupied(counts: Floats, deviation: float) -> Flags:
    found = counts > _OCCUPIED * deviation
    for _ in counts:
        beside = np.convolve(found, [1, 1, 1])[1:-1] > 0
        found = beside & (counts > _ADJOINING * deviation)
    return found


def _middle(each: Bins, counts: Floats) -> str:
    if each.column.categories:
        return f"{counts.max() / counts.sum():.0%} are {each.names[counts.argmax()]}"
    return each.names[int(np.searchsorted(counts.cumsum(), counts.sum() / 2))]


def _span(edges: Floats, counts: Floats, tail: float) -> tuple[float, float]:
    """The edges that leave out at most `tail` of the `counts` between them, at each end."""
    first, last = np.searchsorted(counts.cumsum() / counts.sum(), [tail, 1 - tail])
    return float(edges[first]), float(edges[last + 1])
