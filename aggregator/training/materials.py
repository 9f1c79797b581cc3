"""What a training job's settings name, loaded."""

from pathlib import Path
from typing import NamedTuple

from aggregator.training.settings import JobSettings
from fedsense.errors import InputError
from fedsense.privacy import accounting
from fedsense.training import schedule, step
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records, open_records, splits


class Materials(NamedTuple):
    """The records are the network's inputs."""

    network: NeuralNetwork
    validation: Records | None = None
    own: Records | None = None


def load(settings: JobSettings, bundle: Path, scratch: Path) -> Materials:
    network = NeuralNetwork(Bundle.load(bundle))

    def inputs(path: Path | None, split: str) -> Records | None:
        if path is None:
            return None
        records = open_records(path, network.bundle.schema, split, scratch, settings.mapping)
        return step.inputs(network, records, scratch)

    held_out, own = settings.validation, settings.own_records
    split = "val" if held_out and "val" in splits(held_out) else "train"
    if held_out and own and split == "train" and held_out.resolve() == own.resolve():
        raise InputError(
            f"{own} is both `own_records` and `validation`, whose accuracy is published with no "
            "noise. Validate on other records"
        )
    if held_out and network.bundle.schema.task != "classification":
        raise InputError("`validation` scores a classifier. For this task, submit an evaluation")
    # The accountant takes seconds to import, which are better spent here than in the first round.
    accounting.epsilon([schedule.counting(settings.epsilon)], settings.delta)
    return Materials(network, inputs(held_out, split), inputs(own, "train"))
