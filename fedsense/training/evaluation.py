"""How well a model does on a site's held-out patients, from one private `measurement`.

Every task but regression comes down to questions with a yes or no answer: is it this class, has it
this label, was the event seen by half the horizon. For each, a record adds 1 to a histogram of the
model's log odds by true answer, and its error to a sum. A regression sums errors alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import hypot, sqrt
from statistics import fmean

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fedsense.arrays import Floats, Integers
from fedsense.training import estimates, tasks
from fedsense.training.estimates import NoisyFigure
from fedsense.training.records import Records
from fedsense.training.schema import Schema

EPSILON = 2.0  # a job's default: a budget of 3 holds two

Edges = Sequence[Sequence[float]]
"""For each question, the log odds between its bins. One is 0, where the answer turns to yes."""

_ERROR_SHARE = 0.15  # of a question's squared norm, for the sum of errors
_SURE = 2.5  # standard errors: one sound site in 160 is named by chance
_MUCH_WORSE = {"auc": 0.1, "calibration": 0.15, "mean_error": 0.5}  # the last is relative


class Bin(Struct, frozen=True):
    """The patients whom the model gave a probability from `low` to `high`."""

    low: float
    high: float
    observed: NoisyFigure | None  # the share for whom the answer was yes


class Figures(Struct, frozen=True):
    """One question's. A figure is None where it doesn't apply, or noise hides it."""

    question: str
    patients: NoisyFigure
    auc: NoisyFigure | None = None
    sensitivity: NoisyFigure | None = None  # these two at a probability of one half
    specificity: NoisyFigure | None = None
    calibration: NoisyFigure | None = None  # the mean prediction less the mean truth
    mean_error: NoisyFigure | None = None  # of a regression, whatever its sign
    curve: tuple[Bin, ...] = ()


class Weakness(Struct, frozen=True):
    site: str
    what: str


class Evaluation(Struct, frozen=True):
    pooled: list[Figures]
    sites: dict[str, list[Figures]]
    weaknesses: list[Weakness]


def questions(schema: Schema) -> list[str]:
    return [tasks.headings(schema)[output] for output in _asked(schema)]


def answers(schema: Schema, records: Records, part: Integers) -> Floats:
    """The truth, (records, questions): 1, 0 or `tasks.UNKNOWN`, or a regression's number."""
    if records.targets is None:
        return np.where(records.labels[part, None] == _asked(schema), 1.0, 0.0)
    if schema.task != "survival":
        return records.outcomes[part] if schema.task == "regression" else records.targets[part]
    early = records.targets[part, : _asked(schema)[0] + 1]
    return np.where((early == 1).any(axis=1), 1, early[:, -1])[:, None]


def choose_edges(
    schema: Schema, quantiles: Edges, patients: float
) -> tuple[tuple[float, ...], ...]:
    """Bins that are about equally full, and as many as a site of so many `patients` can fill.

    `quantiles` are evenly spaced ones of each question's log odds, or none if those are unknown.
    """
    count = int(np.clip(sqrt(max(0.0, patients)) / 1.5, 6, 30))
    chosen = []
    for known in quantiles or [(-5.5, 3.5)] * len(questions(schema)):
        edges = np.interp(np.arange(1, count) / count, np.linspace(0, 1, len(known)), known)
        if edges[0] < 0 < edges[-1]:
            edges[np.abs(edges).argmin()] = 0
        chosen.append(tuple(sorted({*edges.tolist(), 0.0})))
    return () if schema.task == "regression" else tuple(chosen)


def length(schema: Schema, edges: Edges) -> int:
    return 3 if schema.task == "regression" else sum(2 * len(each) + 3 for each in edges)


def vectors(schema: Schema, edges: Edges, predictions: Floats, truth: Floats) -> Floats:
    """Each record's part in its site's sum, (records, `length`), of norm 1 at most."""
    if schema.task == "regression":
        errors = ((predictions - truth) / _largest_error(schema)).clip(-1, 1)
        return np.hstack([each / sqrt(3) for each in (np.ones_like(errors), errors, abs(errors))])
    parts = []
    for own, chances, answer in zip(edges, predictions.T[_asked(schema)], truth.T, strict=True):
        size = len(own) + 1
        # Not a binary search: on edges out of order, one record's bin would depend on the last's.
        bins = (chances[:, None] > _chance(np.array(own))).sum(axis=1) + size * (answer == 1)
        flags = sqrt(1 - _ERROR_SHARE) * (bins[:, None] == np.arange(2 * size))
        errors = sqrt(_ERROR_SHARE) * (chances - answer)[:, None]
        parts.append(np.hstack([flags, errors]) * (answer != tasks.UNKNOWN)[:, None])
    return np.hstack([part / sqrt(len(parts)) for part in parts])


def read(schema: Schema, edges: Edges, sums: Mapping[str, tuple[Floats, float]]) -> Evaluation:
    """From each site's noisy sum, and the standard deviation of its noise."""

    def together(sites: Sequence[str]) -> list[Figures]:
        total = np.sum([sums[site][0] for site in sites], axis=0, dtype=float)
        return _figures(schema, edges, total, hypot(*(sums[site][1] for site in sites)))

    sites = {site: together([site]) for site in sums}
    weaknesses = [
        Weakness(site, what)
        for site, own in sites.items()
        if len(sums) > 1
        for what in _weaknesses(own, together([other for other in sums if other != site]))
    ]
    return Evaluation(together(list(sums)), sites, weaknesses)


def exact(schema: Schema, predictions: Floats, records: Records) -> list[Figures]:
    """The same figures with no noise and no bins, which must not leave the site."""
    truth, found = answers(schema, records, np.arange(len(records))), []
    for name, said, answer in zip(
        questions(schema), predictions.T[_asked(schema)], truth.T, strict=True
    ):
        if schema.task == "regression":
            errors, shares = said - answer, records.shares
            bias, size = (_exactly(shares @ e, shares.sum()) for e in (errors, np.abs(errors)))
            found.append(Figures(name, _plain(shares.sum()), calibration=bias, mean_error=size))
            continue
        no, yes = (records.shares * (answer == value) for value in (0, 1))
        ranks = np.unique(said, return_inverse=True)[1]
        pairs = _ordered_pairs(*(np.bincount(ranks, each).astype(float) for each in (no, yes)))
        figures = Figures(
            name,
            _plain((no + yes).sum()),
            _exactly(pairs, no.sum() * yes.sum()),
            _exactly(yes @ (said > 0.5), yes.sum()),
            _exactly(no @ (said <= 0.5), no.sum()),
            _exactly((no + yes) @ (said - answer), (no + yes).sum()),
        )
        found.append(figures)
    return found


def _asked(schema: Schema) -> list[int]:
    """Which of the model's outputs are questions."""
    if schema.task == "survival":
        return [tasks.INTERVALS // 2 - 1]
    binary = schema.task == "classification" and len(schema.classes) == 2
    return [1] if binary else list(range(tasks.outputs(schema)))


def _figures(schema: Schema, edges: Edges, sums: Floats, multiplier: float) -> list[Figures]:
    if schema.task == "regression":
        return [_regression(schema, sums * sqrt(3), multiplier * sqrt(3))]
    parts = np.split(sums, np.cumsum([2 * len(each) + 3 for each in edges])[:-1])
    found = []
    for name, own, part in zip(questions(schema), edges, parts, strict=True):
        scales = np.sqrt(len(edges) / np.append([1 - _ERROR_SHARE] * (len(part) - 1), _ERROR_SHARE))
        found.append(_question(name, own, part * scales, multiplier * scales))
    return found


def _question(name: str, edges: Sequence[float], sums: Floats, deviations: Floats) -> Figures:
    size, above = len(edges) + 1, list(edges).index(0) + 1
    no, yes, both = slice(0, size), slice(size, 2 * size), slice(0, 2 * size)
    chances = np.concatenate([[0], _chance(np.array(edges)), [1]])
    middles = (chances[1:] + chances[:-1]) / 2
    squared_errors = sums[no] @ middles**2 + sums[yes] @ (1 - middles) ** 2
    sampling = np.append(sums[both], squared_errors)  # counts vary as Poisson draws do

    def figure(
        function: Callable[[Floats], float], *divisors: slice, least: float = 0
    ) -> NoisyFigure | None:
        if any(sums[part].sum() < np.linalg.norm(deviations[part]) for part in divisors):
            return None
        found = estimates.of_function(function, sums, deviations, sampling)
        return replace(found, value=min(1.0, max(least, found.value)))

    def observed(place: int) -> NoisyFigure | None:
        pair = slice(place, 2 * size, size)
        return figure(lambda s: s[size + place] / s[pair].sum(), pair)

    return Figures(
        question=name,
        patients=estimates.of_count(sums[both].sum(), float(np.linalg.norm(deviations[both]))),
        auc=figure(lambda s: _ordered_pairs(s[no], s[yes]) / s[no].sum() / s[yes].sum(), no, yes),
        sensitivity=figure(lambda s: s[yes][above:].sum() / s[yes].sum(), yes),
        specificity=figure(lambda s: s[no][:above].sum() / s[no].sum(), no),
        calibration=figure(lambda s: s[-1] / s[both].sum(), both, least=-1),
        curve=tuple(
            Bin(low, high, observed(place))
            for place, (low, high) in enumerate(pairwise(chances.tolist()))
        ),
    )


def _regression(schema: Schema, sums: Floats, deviation: float) -> Figures:
    patients = estimates.of_count(sums[0], deviation)
    if sums[0] < deviation:
        return Figures(schema.label, patients)
    # For normal errors, the mean square is pi / 2 times the squared mean of their sizes.
    sampling = np.array([0, np.pi / 2, np.pi / 2 - 1]) * sums[2] ** 2 / sums[0]

    def mean(place: int) -> NoisyFigure:
        return estimates.of_function(
            lambda s: _largest_error(schema) * s[place] / s[0],
            sums,
            np.full(3, deviation),
            sampling,
        )

    return Figures(schema.label, patients, calibration=mean(1), mean_error=mean(2))


def _weaknesses(own: list[Figures], rest: list[Figures]) -> Iterator[str]:
    pairs = list(zip(own, rest, strict=True))
    if areas := [(here.auc, there.auc) for here, there in pairs if here.auc and there.auc]:
        mine, theirs = (_mean(side) for side in zip(*areas, strict=True))
        if theirs.exceeds(mine, _MUCH_WORSE["auc"], _SURE):
            hint = ". Are its labels the other way round?" if mine.value < 0.5 else ""
            yield f"AUC is {mine.value:.2f}, against {theirs.value:.2f} elsewhere{hint}"
    for here, there in pairs:
        if here.mean_error and there.mean_error:
            gap = _MUCH_WORSE["mean_error"] * there.mean_error.value
            if here.mean_error.exceeds(there.mean_error, gap, _SURE):
                sizes = here.mean_error.value, there.mean_error.value
                yield "the mean error is {:.3g}, against {:.3g} elsewhere".format(*sizes)
        elif here.calibration and there.calibration:
            off, elsewhere = (
                replace(gap, value=abs(gap.value)) for gap in (here.calibration, there.calibration)
            )
            if off.exceeds(elsewhere, _MUCH_WORSE["calibration"], _SURE):
                way = "high" if here.calibration.value > 0 else "low"
                yield f"its probabilities of {here.question} are {off.value:.2f} too {way}"


def _mean(parts: Sequence[NoisyFigure]) -> NoisyFigure:
    margin = hypot(*(part.margin for part in parts)) / len(parts)
    return NoisyFigure(fmean(part.value for part in parts), margin, margin)


def _ordered_pairs(no: Floats, yes: Floats) -> float:
    """How many pairs have the yes in a higher bin than the no. A tie counts half."""
    return float(yes @ (no.cumsum() - no / 2))


def _largest_error(schema: Schema) -> float:
    """A regression's errors count for at most half of its outcome's span."""
    low, high = schema.outcomes[0].limits or schema.outcomes[0].typical or (-1, 1)
    return (high - low) / 2


def _chance(log_odds: Floats) -> Floats:
    chances: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return chances


def _plain(value: float) -> NoisyFigure:
    return NoisyFigure(float(value), 0.0, 0.0)


def _exactly(part: float, whole: float) -> NoisyFigure | None:
    return _plain(part / whole) if whole else None
