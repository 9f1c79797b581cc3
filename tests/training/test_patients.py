"""The patient is the unit: finding their ids, and bounding all of their records together."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from PIL import Image

from aggregator.training import report
from edge_agent.training.ledger import spends
from fedsense.errors import InputError
from fedsense.privacy.randomness import Randomness
from fedsense.training import measurement, step
from fedsense.training.export import export
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records, SiteMapping, describe, identifiers, open_records
from fedsense.training.records.source import Hints
from fedsense.training.schema import Column, Schema
from sim.training import data
from sim.training.federation import Clinic
from tests.training.clinics import federate, patients

TABLE = Schema((1,), ("no", "yes"), (Column("crp"),), "y", takes_missing=True)
IMAGES = Schema((1, 2, 2), ("no", "yes"))


def visits(path, columns, count=120):
    """Three visits each, not in order. `columns` makes the other cells from a patient's number."""
    rng = np.random.default_rng(0)
    rows = [
        [*(make(i // 3) for make in columns.values()), f"{rng.normal():.2f}", "no"]
        for i in rng.permutation(count)
    ]
    with (path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*columns, "crp", "y"], *rows])
    return path / "t.csv"


@pytest.mark.parametrize(
    "columns",
    [
        {"Patient ID": str},
        {"患者番号": str},
        {"id": str},
        {"Nr": lambda i: 40 + i, "sex": lambda i: "FM"[i % 2]},
        {"Fall": "K{:05}".format},
        {"Akte": lambda i: 50_000 + 7 * i, "Jahrgang": lambda i: 1940 + i % 9},
        {"Imię": lambda i: chr(0x100 + 2 * i) * 3, "Płeć": lambda i: "KM"[i % 2]},
        {"ward": lambda i: "AB"[i % 2], "day": lambda i: f"2024-01-{i % 9 + 1:02}", "MRN": str},
    ],
)
def test_ids_that_visibly_repeat_are_the_default_unit(tmp_path, columns):
    records = open_records(visits(tmp_path, columns), TABLE)
    assert (records.unit, len(records), records.patient_count) == ("patient", 120, 40)


def test_ids_that_repeat_only_far_down_a_long_table_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(identifiers, "SAMPLED_ROWS", 100)
    rows = (f"K{i % 300:05},1.5,no\n" for i in range(900))
    (tmp_path / "t.csv").write_text("Fall,crp,y\n" + "".join(rows))
    assert open_records(tmp_path / "t.csv", TABLE).patient_count == 300


def test_a_heading_decides_the_unit_whether_or_not_its_ids_repeat(tmp_path):
    (tmp_path / "t.csv").write_text("Patient ID,crp,y\n1,1.5,no\n2,1.5,no\n")
    assert open_records(tmp_path / "t.csv", TABLE).unit == "patient"


def test_ages_are_not_taken_for_ids_by_their_age_groups(tmp_path):
    path = visits(tmp_path, {"age": lambda i: 40 + i, "band": lambda i: "abcd"[i // 10]})
    assert open_records(path, TABLE).unit == "record"


def test_one_id_may_be_spelt_several_ways_and_a_row_with_none_is_left_out(tmp_path):
    ids = ["007", "7", "7.0", "ab 1", "AB1", "", *range(10, 30)]
    (tmp_path / "t.csv").write_text("key,crp,y\n" + "".join(f"{i},1.5,no\n" for i in ids))
    records = open_records(tmp_path / "t.csv", TABLE, mapping=SiteMapping("key"))
    assert (len(records), records.patient_count) == (25, 22)


def test_a_schema_cannot_choose_a_finer_unit_than_the_sites_own_ids(tmp_path):
    path = visits(tmp_path, {"MRN": lambda i: i // 4, "visit": str})
    with pytest.raises(InputError, match="could be in 'MRN' or 'visit'"):
        open_records(path, Schema((1,), TABLE.classes, TABLE.columns, "y", patient="visit"))


def test_a_doubt_about_ids_is_the_owners_to_settle(tmp_path):
    path = visits(tmp_path, {"Fall": "K{:05}".format, "Arzt": lambda i: f"D{i // 4:03}"})
    with pytest.raises(InputError, match="could be in 'Arzt' or 'Fall'"):
        open_records(path, TABLE)
    assert open_records(path, TABLE, mapping=SiteMapping("Fall")).patient_count == 40
    expecting = Schema((1,), TABLE.classes, TABLE.columns, "y", patient="MRN")
    with pytest.raises(InputError, match="expects patients' ids"):
        open_records(visits(tmp_path, {}), expecting)
    assert open_records(path, expecting, mapping=SiteMapping("none")).unit == "record"
    with pytest.raises(InputError, match="only 1 patient ids"):
        open_records(visits(tmp_path, {"MRN": lambda i: "ANONYMOUS"}), TABLE)


def scans(folder, form):
    names = [form.format(patient=i // 2, view=i % 2, serial=i) for i in range(20)]
    names = [f"{IMAGES.classes[i % 2]}/{name}" for i, name in enumerate(names)]
    for name in names:
        (folder / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(folder / "scans" / name)
    return names


@pytest.mark.parametrize(
    ("form", "pattern", "count"),
    [
        ("person{patient}_virus_{serial}.jpeg", None, 10),
        ("case-{patient}x/view{view}.png", None, 10),
        ("{patient:08}_{view:03}.png", None, 10),
        ("{view}x{patient}.png", r"x(\d+)", 10),
        ("2024010{patient}_{view}.png", None, 20),
        ("img_{serial:04}.png", None, 20),
    ],
)
def test_image_files_are_grouped_by_their_paths(tmp_path, form, pattern, count):
    scans(tmp_path, form)
    records = open_records(tmp_path / "scans", IMAGES, mapping=SiteMapping(pattern))
    assert (records.patient_count, records.unit) == (count, "patient" if count == 10 else "record")


def test_image_files_are_grouped_by_a_manifest(tmp_path):
    rows = [
        f"{name};P{i % 7}".replace("/", "\\")
        for i, name in enumerate(scans(tmp_path, "{serial}.png"))
    ]
    (tmp_path / "list.csv").write_text("\n".join(["File;Patient ID", *rows[1:]]))
    mapping = SiteMapping(manifest=tmp_path / "list.csv")
    records = open_records(tmp_path / "scans", IMAGES, mapping=mapping)
    assert (len(records), records.patient_count, records.unit) == (19, 7, "patient")


def test_a_patient_is_sampled_at_the_rate_however_many_records_they_have():
    owners = np.repeat([0, 1, 2], [1, 4, 16])
    records, rng = Records.from_arrays(np.arange(21), owners * 0, owners), Randomness.seeded(0, "")
    batches = [rows.astype(int) for _ in range(4000) for rows, _ in step.sample(records, 0.25, rng)]
    assert all(len(set(owners[rows])) == len(rows) for rows in batches)
    counts = np.bincount(np.concatenate(batches))
    np.testing.assert_allclose(np.bincount(owners, counts), 1000, rtol=0.1)
    np.testing.assert_allclose(counts, 1000 * records.shares, rtol=0.4)


@pytest.fixture
def pbcseq(shared_data):
    path = shared_data / "clinical/pbcseq.csv"
    schema = describe(path, Hints("status", ignored=("futime",))).schema
    network = NeuralNetwork(export("mlp", schema))
    return network, step.inputs(network, open_records(path, network.bundle.schema))


def test_removing_all_of_a_patients_rows_moves_no_sum_past_its_bound(pbcseq):
    network, records = pbcseq
    assert (len(records), records.patient_count) == (1945, 312)

    def sums(part, seed):
        rng, clips = Randomness.seeded(seed, "coupled"), np.full(2, 0.01)
        batches = step.sample(part, 1.0, rng)
        counts = measurement.exact_sum(part, lambda rows: 9 * np.eye(3)[part.labels[rows]])
        return step.noisy_sum(network, network.bundle.weights, batches, clips, 0, rng), counts

    moves = []
    for patient in np.argsort(-np.bincount(records.patients))[::8]:
        # Numbered last, so that every other patient gets the same draws with and without them.
        owners = np.where(records.patients == patient, 999, records.patients)
        everyone = replace(records, patients=owners)
        others = everyone.subset(np.flatnonzero(owners != 999))
        pairs = zip(sums(everyone, patient), sums(others, patient), strict=True)
        moves += [np.linalg.norm(with_them - without) for with_them, without in pairs]
    assert 0.98 < min(moves) <= max(moves) <= 1 + 1e-9


def test_a_second_accountant_agrees_with_the_report_on_pbcseq(pbcseq, tmp_path):
    network, records = pbcseq
    clinics = [Clinic(records.subset(shard)) for shard in data.shards(records, 2, None, 0)]
    with federate(tmp_path, clinics, network, rounds=20) as federation:
        federation.run()
        spent = spends(federation.sites["site-01"].ledger.charges())
        counted = federation.learner.roster.site_statuses["site-01"].records
    opacus = PRVAccountant()
    opacus.history = [(s.multiplier, min(s.sample_rate, 1 - 1e-9), s.steps) for s in spent]
    site = report.build(tmp_path, "simulation").sites[0]
    assert site.epsilon_aggregator == pytest.approx(opacus.get_epsilon(1e-5), abs=0.02)
    assert (site.unit, counted) == ("patient", pytest.approx(156, abs=120))


def test_the_report_says_where_the_unit_is_only_a_record(tmp_path):
    plain = patients(90)
    known = Records.from_arrays(plain.batch(np.arange(90)), plain.labels, np.arange(90) // 3)
    with federate(tmp_path, [Clinic(known), Clinic(plain)], rounds=1) as federation:
        federation.run()
    page = report.page(report.build(tmp_path, "simulation"))
    assert "<td>site-01</td><td>patient</td>" in page
    assert "The records of site-02 carry no patient ids" in page
