"""Several datasets, their held-out patients, and an owner's approvals."""

import json
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from edge_agent.settings import AgentSettings
from edge_agent.training.datasets import ApprovedModel, Reader
from edge_agent.training.job import open_job
from edge_agent.training.settings import DatasetSettings, GatewaySettings
from edge_agent.training.site import Site
from fedsense.cli import main
from fedsense.config import settings
from fedsense.errors import InputError
from fedsense.privacy import accounting
from fedsense.privacy.randomness import Randomness
from fedsense.privacy.summation import Refused
from fedsense.training.messages import Calibrate, Offer
from fedsense.training.schedule import Schedule
from fedsense.training.study import Delivery, Evaluate
from sim.training import demo
from tests.training.clinics import network, patients

BUNDLE = network().bundle
OFFER = Offer("job", BUNDLE.digest, Schedule(steps=1), 0.3, masked=True)
TEST = Evaluate("test", Delivery("job", "job", BUNDLE.digest, BUNDLE.weights, None), 1.5, ((0.0,),))


@pytest.fixture
def site(tmp_path):
    """Makes the site anew on the same ledger, with its model on one dataset."""

    def start(dataset="a", split="first"):
        datasets = {
            "a": DatasetSettings(tmp_path / "a"),
            "b": DatasetSettings(tmp_path / "b", epsilon=1),
        }
        model = ApprovedModel(network(), patients(50), patients(9), dataset, split)
        own, ledger = GatewaySettings(datasets=datasets), tmp_path / "ledger.db"
        return Site("s", own, {BUNDLE.digest: model}, ledger, Randomness(), accounting.calibrate)

    return start


def test_each_dataset_and_each_part_has_a_budget_of_its_own(site):
    first = site("a").join(OFFER).site_status
    with pytest.raises(Refused, match="other jobs have some reserved"):
        site("a").join(replace(OFFER, job="second"))
    other = site("b").join(replace(OFFER, job="second")).site_status
    assert (first.budget, other.budget, other.earlier) == (3, 1, ())
    assert site("a").evaluate(TEST).multiplier == TEST.multiplier


def test_patients_who_may_have_changed_parts_are_charged_for_both(site):
    site().join(OFFER)
    with pytest.raises(Refused, match="too little is left"):
        site(split="second").evaluate(TEST)


def test_an_evaluation_is_answered_once_whatever_is_asked_again(site):
    first = site().evaluate(TEST)
    other = replace(TEST, model=replace(TEST.model, weights=BUNDLE.weights + 1))
    assert site().evaluate(other).values.tobytes() == first.values.tobytes()
    assert [charge.taken for charge in site().ledger.charges()] == [1]


@pytest.mark.parametrize("edges", [(1.0, 0.0), (0.0, 0.0), (0.0, np.nan)])
def test_an_evaluation_with_its_bins_out_of_order_is_refused(site, edges):
    with pytest.raises(Refused, match="doesn't fit"):
        site().evaluate(replace(TEST, edges=(edges,)))


@pytest.mark.parametrize(
    ("heading", "form", "lasts"), [("", "{}", False), ("id", "{}", False), ("MRN", "H{:05}", True)]
)
def test_a_new_export_is_a_new_split_unless_its_ids_last(tmp_path, heading, form, lasts):
    def split(count):
        rows = "".join(f"{form.format(i)},50,120,5,no,healthy\n" for i in range(count))
        (tmp_path / "t.csv").write_text(f"{heading},age,pressure,glucose,smoker,label\n{rows}")
        reader = Reader(GatewaySettings(tmp_path / "t.csv"), b"", tmp_path)
        return reader.open(demo.BUNDLE, BUNDLE.digest, "bundle", "default").split

    assert split(30) == split(30)
    assert (split(30) == split(31)) == lasts


def test_a_part_with_no_patients_answers_with_noise_like_any_other(tmp_path):
    table = demo.write_patients(tmp_path / "a.csv", 3, np.random.default_rng(0))
    for share in (1e-9, 1):
        own = GatewaySettings(table, held_out=share)
        model = Reader(own, b"", tmp_path).open(demo.BUNDLE, BUNDLE.digest, "bundle", "default")
        site = Site("s", own, {BUNDLE.digest: model}, None, Randomness(), accounting.calibrate)
        summary = site.calibrate(Calibrate(replace(OFFER, calibrated=True), BUNDLE.weights))
        assert summary.update.std() > 3
        assert site.evaluate(TEST).values.any()


def test_a_patient_stays_in_their_part_as_the_export_grows_and_changes(tmp_path):
    def held_out(ids):
        rows = "".join(f"P{i},{i % 50 + 30},{i},5,no,healthy\n" for i in ids)
        (tmp_path / "t.csv").write_text(f"MRN,age,id_copy,glucose,smoker,label\n{rows}")
        schema = replace(
            BUNDLE.schema,
            columns=(replace(BUNDLE.schema.columns[0], name="id_copy", limits=None),),
            shape=(1,),
        )
        reader = Reader(GatewaySettings(tmp_path / "t.csv"), b"salt", tmp_path)
        parts = reader.divide("default", reader.check("default", schema))
        training, held = ({*part.batch(np.arange(len(part))).ravel().tolist()} for part in parts)
        assert not training & held
        return held

    before, after = held_out(range(1000)), held_out([*range(1500, -1, -1), *range(700)])
    assert 70 < len(before) < 130
    assert before == {i for i in after if i < 1000}


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.write_patients(tmp_path / "a.csv", 100, np.random.default_rng(0))

    def configure(training):
        config = tmp_path / "agent.yaml"
        config.write_text(
            f"device: s\nstate: state\nbroker: {{host: localhost}}\ntraining: {training}"
        )
        (tmp_path / "state").mkdir(exist_ok=True)
        own = settings.load(config, AgentSettings).training
        return lambda: closing(open_job(SimpleNamespace(device="s"), own, tmp_path / "state"))

    return configure


def follow(job, condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(min(job.tick(), 0.02))


def test_a_running_gateway_follows_its_owners_decisions(gateway, tmp_path, capsys):
    approve = ["approve", "--bundle", str(demo.BUNDLE), "--by", "dpo"]
    with gateway("{records: a.csv}")() as job:
        demo.write_patients(tmp_path / "b.csv", 30, np.random.default_rng(1))
        gateway("{records: a.csv, datasets: {new: {records: b.csv}}, held_out: 0, epsilon: 1}")
        assert main([*approve, "--dataset", "new", "--sha256", "0" * 64]) == main(approve) == 2
        assert main([*approve, "--dataset", "new"]) == 0
        follow(job, lambda: job.site.subjects)
        assert len(job.site.model(BUNDLE.digest).inputs) == 30
        assert job.site.settings.budget("new") == 1
        assert main([*approve, "--withdraw"]) == 0
        follow(job, lambda: not job.site.subjects)
    capsys.readouterr()
    assert main(["approve", "--json"]) == 0
    decisions = json.loads(capsys.readouterr().out)["decisions"]
    assert [(d["by"], d["verdict"]) for d in decisions] == [
        ("dpo", "approved"),
        ("dpo", "withdrawn"),
    ]


def test_a_new_name_or_a_second_one_is_no_new_budget(gateway, site, tmp_path):
    spender = site("a")
    spender.join(OFFER)
    spender.ledger.close()
    start = gateway("{datasets: {renamed: {records: a.csv}}}")
    (tmp_path / "ledger.db").rename(tmp_path / "state/ledger.db")
    with pytest.raises(InputError, match="no longer names"):
        start()
    assert main(["approve", "--bundle", str(demo.BUNDLE)]) == 2
    with pytest.raises(InputError, match="double their budget"):
        gateway("{records: a.csv, datasets: {again: {records: ./a.csv}}}")
