"""A dataset as a model's inputs, and its division among sites."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Integers
from fedsense.errors import InputError
from fedsense.training import step
from fedsense.training.bundle import Bundle
from fedsense.training.mapping import AS_WRITTEN
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records, SiteMapping, describe, open_records, splits
from fedsense.training.records.source import Hints
from sim import datasets

_HELD_OUT = 1 / 6


class Data(NamedTuple):
    """A dataset made ready for one network.

    `train` and `test` are the network's inputs, with any fixed features already computed.
    """

    network: NeuralNetwork
    train: Records
    test: Records


def locate(dataset: str) -> Path:
    if dataset in datasets.IMAGE_SETS:
        return datasets.image_path(dataset)
    if not Path(dataset).exists():
        raise InputError(
            f"'{dataset}' is no file or folder, nor one of {', '.join(datasets.IMAGE_SETS)}"
        )
    return Path(dataset)


def network_for(path: Path, model: str | None, hints: Hints | None = None) -> NeuralNetwork:
    """`model` is what `fedsense model export` takes, or a file that it wrote."""
    if model is not None and Path(model).is_file():
        return NeuralNetwork(Bundle.load(Path(model)))
    from fedsense.training.export import export  # torch is slow to import

    return NeuralNetwork(export(model, describe(path, hints).schema))


def read(
    path: Path, network: NeuralNetwork, split: str = "test", mapping: SiteMapping = AS_WRITTEN
) -> tuple[Records, Records]:
    """The records to train on and those of `split`, which are held out if the data has none."""
    schema, present = network.bundle.schema, splits(path)
    train = open_records(path, schema, mapping=mapping)
    if split in present:
        return train, open_records(path, schema, split, mapping=mapping)
    order = np.random.default_rng(0).permutation(np.unique(train.patients))
    count = max(1, round(len(order) * _HELD_OUT))
    # Data with no splits at all gives its first sixth to testing, and its second to validation.
    start = count if split == "val" and "test" not in present else 0
    held, kept = order[start : start + count], order[start + count :]
    return train.subset(_records_of(train, kept)), train.subset(_records_of(train, held))


def load(
    path: Path, network: NeuralNetwork, split: str = "test", mapping: SiteMapping = AS_WRITTEN
) -> Data:
    parts = read(path, network, split, mapping)
    return Data(network, *(step.inputs(network, part) for part in parts))


def shards(records: Records, sites: int, dirichlet: float | None, seed: int) -> list[Integers]:
    """Each site's records: even shares of the patients, or each class split by a Dirichlet draw."""
    patients, firsts = np.unique(records.patients, return_index=True)
    if sites > len(patients):
        raise InputError(f"{len(patients)} patients can't be divided among {sites} sites")
    rng, labels = np.random.default_rng(seed), records.labels[firsts]
    order = rng.permutation(len(patients))
    if dirichlet is None:
        return [_records_of(records, patients[shard]) for shard in np.array_split(order, sites)]
    owners = np.empty(len(patients), int)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        owners[members] = rng.choice(sites, len(members), p=rng.dirichlet([dirichlet] * sites))
    owners[order[:sites]] = np.arange(sites)  # so that no site is empty
    return [_records_of(records, patients[owners == site]) for site in range(sites)]


def training_part(records: Records, held_out: float, seed: int) -> Records:
    """What is left to train on once a gateway has held some of its patients out."""
    patients = np.unique(records.patients)
    kept = np.random.default_rng(seed).random(len(patients)) >= held_out
    return records.subset(_records_of(records, patients[kept]))


def _records_of(records: Records, patients: Integers) -> Integers:
    return np.flatnonzero(np.isin(records.patients, patients))
