"""Reading a dataset for something that its owner has approved, and holding some patients out."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_agent.training.approvals import SubjectKind
from edge_agent.training.budget import Patients
from edge_agent.training.settings import GatewaySettings
from fedsense.errors import InputError
from fedsense.protocol import codec
from fedsense.training import bundle, messages, step
from fedsense.training.bundle import Bundle
from fedsense.training.messages import DEFAULT_DATASET
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records, check_records, formats
from fedsense.training.records.formats import Checked
from fedsense.training.runtime import Runtime
from fedsense.training.schema import Schema
from fedsense.training.study import Part

log = logging.getLogger(__name__)


class ApprovedModel(NamedTuple):
    """An approved bundle, with a dataset's two parts as its inputs."""

    network: NeuralNetwork
    inputs: Records
    held_out: Records | None = None
    dataset: str = DEFAULT_DATASET
    split: str = "as given"

    def patients(self, part: Part) -> Patients:
        return Patients(self.dataset, part, self.split, self.inputs.unit)


class Surveyed(NamedTuple):
    """A schema that is approved for statistics, with a dataset's training part read into it."""

    schema: Schema
    records: Records
    dataset: str = DEFAULT_DATASET
    split: str = "as given"

    @property
    def patients(self) -> Patients:
        return Patients(self.dataset, "training", self.split, self.records.unit)


class Reader(NamedTuple):
    settings: GatewaySettings
    salt: bytes
    scratch: Path

    def open(
        self, path: Path, digest: str, kind: SubjectKind, dataset: str
    ) -> ApprovedModel | Surveyed:
        """Raises `InputError` unless the file is the one approved, and the dataset fits it."""
        try:
            content = bundle.read(path)
            if (found := hashlib.sha256(content).hexdigest()) != digest:
                raise InputError(
                    f"this is not the {kind} that was approved: its SHA-256 is {found}, and the "
                    f"approval is for {digest}"
                )
            subject = Bundle.from_bytes(content) if kind == "bundle" else None
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        schema = subject.schema if subject else codec.decode(content, Schema)
        del content
        checked = self.check(dataset, schema, for_statistics=subject is None)
        training, held_out = self.divide(dataset, checked)
        split = self._split(dataset, schema, checked)
        if subject is None:
            return Surveyed(schema, training, dataset, split)
        network = NeuralNetwork(subject, Runtime(self.settings.provider, self.settings.threads))
        inputs, tests = (step.inputs(network, part, self.scratch) for part in (training, held_out))
        return ApprovedModel(network, inputs, tests, dataset, split)

    def check(self, dataset: str, schema: Schema, *, for_statistics: bool = False) -> Checked:
        """Log the findings, and raise `InputError` at a serious one.

        Statistics go on regardless, since to show such faults is what they are for.
        """
        if (own := self.settings.all_datasets.get(dataset)) is None:
            names = ", ".join(self.settings.all_datasets)
            raise InputError(f"there is no dataset '{dataset}'. This gateway has: {names}")
        checked = check_records(
            own.records, schema, "train", self.scratch, own.mapping, self.salt, for_statistics
        )
        lenient = for_statistics and len(checked.records)
        formats.report(
            own.records, (f._replace(serious=f.serious and not lenient) for f in checked.findings)
        )
        log.info("%s: %s.", own.records, checked.summary)
        return checked

    def divide(self, dataset: str, checked: Checked) -> tuple[Records, Records]:
        """The training part and the held-out part. A patient's lot depends on no other patient."""
        held, records = checked.lots < self.settings.held_out_share(dataset), checked.records
        return records.subset(np.flatnonzero(~held)), records.subset(np.flatnonzero(held))

    def _split(self, dataset: str, schema: Schema, checked: Checked) -> str:
        """A digest of all that decides a patient's part.

        Row numbers, and a row's cells, can change from one export to the next. So for a table with
        no lasting ids, that is the whole file.
        """
        basis: list[object] = [
            self.salt,
            self.settings.held_out_share(dataset),
            checked.patients_from,
        ]
        if schema.columns and checked.serial:
            table = self.settings.all_datasets[dataset].records
            basis.append(hashlib.sha256(table.read_bytes()).digest())
        return messages.digest(basis)
