"""A picture of training: accuracy and epsilon against the round."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from aggregator.training.state import RoundRecord
from fedsense.storage import files


def draw(runs: Mapping[str, Sequence[RoundRecord]], title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    accuracy, epsilon = figure.subplots(1, 2)
    for name, rounds in runs.items():
        scored = [
            (r.number, r.validation_accuracy) for r in rounds if r.validation_accuracy is not None
        ]
        (line,) = accuracy.plot(*zip(*scored, strict=True), label=name)
        if rounds[-1].epsilon is not None:
            spent = [(r.number, r.epsilon) for r in rounds]
            epsilon.plot(*zip(*spent, strict=True), color=line.get_color())
    accuracy.set(xlabel="round", ylabel="accuracy on held-out records")
    epsilon.set(xlabel="round", ylabel="epsilon of the worst site", ylim=(0, None))
    for axes in (accuracy, epsilon):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    accuracy.legend(frameon=False)
    figure.suptitle(title, parse_math=False)
    with files.replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
