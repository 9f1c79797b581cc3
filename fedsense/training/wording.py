"""A study's figures as text, the same in a terminal and in the report."""

from collections.abc import Mapping, Sequence
from math import ceil, floor

from fedsense.training.estimates import NoisyFigure
from fedsense.training.evaluation import Figures
from fedsense.training.statistics import Statistics
from fedsense.training.study import Balance

Table = list[list[str]]  # its first row is the headings

_MEASURES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "mean_error": "Mean error",
    "calibration": "Predicted less true",
}


def estimate(found: NoisyFigure | None, form: str = ".2f") -> str:
    if found is None:
        return "-"
    digits = int(form[-2])
    # Adding zero drops the sign of a -0.00, and no margin may be shown as none at all.
    value, margin = round(found.value, digits) + 0.0, max(found.margin, 10**-digits)
    return f"{value:{form}}" + (f" ± {margin:{form}}" if found.margin else "")


def epsilon(value: float | None) -> str:
    """Rounded up, so that it remains a bound."""
    return "no guarantee" if value is None else f"{ceil(value * 100) / 100:.2f}"


def balance(own: Balance) -> str:
    reserved = f", {epsilon(own.committed)} with what is reserved" * (own.committed != own.spent)
    left = f"a job of {floor(own.left * 100) / 100:g} still fits" if own.left else "nothing is left"
    spent = f"{epsilon(own.spent)} of {own.budget:g} spent{reserved}"
    return f"{own.dataset}, {own.part} patients: {spent}; {left}"


def performance(places: Mapping[str, Sequence[Figures]]) -> Table:
    """A row for each place and question."""
    rows = [(place, figures) for place, each in places.items() for figures in each]
    shown = [key for key in _MEASURES if any(getattr(figures, key) for _, figures in rows)]
    return [["Site", "Predicting", "Patients", *map(_MEASURES.__getitem__, shown)]] + [
        [place, figures.question, estimate(figures.patients, ",.0f")]
        + [estimate(getattr(figures, key)) for key in shown]
        for place, figures in rows
    ]


def calibration_curve(figures: Figures) -> Table:
    rows = [[f"{b.low:.2f} to {b.high:.2f}", estimate(b.observed)] for b in figures.curve]
    return [[f"Predicted chance of {figures.question}", "Observed"], *rows]


def description(found: Statistics) -> Table:
    """Shares of patients by bin. Bins of numbers that are empty everywhere are left out."""
    places = [found.pooled, *found.sites.values()]
    table = [["", "", "all sites", *found.sites]]
    table.append(["patients", "", *(estimate(place.patients, ",.0f") for place in places)])
    for histograms in zip(*(place.histograms for place in places), strict=True):
        column, names = histograms[0].column, histograms[0].bins
        for i, name in enumerate(names):
            seen = any(histogram.occupied[i] for histogram in histograms)
            if seen or name == names[-1] or "(unlisted)" in names[i + 1 :]:
                shares = (_share(h.shares[i]) if h.shares else "-" for h in histograms)
                table.append([column, name, *shares])
                column = ""
    return table


def aligned(table: Table) -> list[str]:
    table = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def printable(text: str) -> str:
    """Text from elsewhere, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else "?" for c in text)


def _share(share: NoisyFigure) -> str:
    return f"{100 * min(1, max(0, share.value)):.0f} ± {max(share.margin, 0.01):.0%}"
