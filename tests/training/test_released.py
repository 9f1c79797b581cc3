"""Files that version 0.1.0 wrote. Its databases are kept as SQL, in released/.

They hold two jobs of 8 rounds on two sites: one finished, and one stopped after 4 rounds.
"""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from aggregator.training import queries, report, state
from aggregator.training.materials import Materials
from edge_agent.training.ledger import Ledger, spends
from edge_agent.training.site import Site
from fedsense.cli import main
from fedsense.privacy import accounting
from fedsense.training import step
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records
from sim.network import in_memory
from sim.training.baselines import Mode
from sim.training.federation import Clinic, job_settings, open_federation

RELEASED = Path(__file__).with_name("released")


def restore(name, path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript((RELEASED / f"{name}.sql").read_text())
    return path


def test_a_bundle_keeps_its_digest():
    path = RELEASED / "demo.bundle"
    assert Bundle.load(path).digest == hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_model_predicts_as_it_did_and_says_which_rows_it_cannot(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("age,pressure,glucose,smoker\n57,147,6.8,yes\n53,,8.1,no\n")
    assert (
        main(["predict", str(RELEASED / "finished.onnx"), str(tmp_path / "t.csv"), "--json"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    whole, gapped = result["predictions"]
    assert whole["probabilities"] == pytest.approx([0.112137, 0.887864], abs=2e-6)
    assert (gapped["prediction"], "line 3: pressure" in result["skipped"][0]) == (None, True)


def test_a_finished_job_still_reports(tmp_path):
    restore("training", tmp_path / state.FILE)
    built = report.build(tmp_path, "finished")
    assert (built.job.state, built.job.round) == ("finished", 8)
    assert all(2.99 < site.epsilon_model <= 3 and site.unit == "record" for site in built.sites)


def federation_on(folder, job, ledgers):
    network = NeuralNetwork(Bundle.load(RELEASED / "demo.bundle"))
    rows = np.random.default_rng(0).uniform(0, 100, (400, 4)).astype(np.float32)
    clinic = Clinic(step.inputs(network, Records.from_arrays(rows, rows[:, 0] > 50)))
    paths = iter(restore(name, folder / f"{i}.db") for i, name in enumerate(ledgers))
    mode = Mode(lambda name, own, models, _, *rest: Site(name, own, models, next(paths), *rest))
    settings = replace(job_settings(2, rounds=8), name=job)
    return open_federation(
        settings, Materials(network), [clinic] * 2, in_memory(0), folder, 1, mode
    )


def epsilon(path):
    with closing(Ledger(path)) as ledger:
        return accounting.epsilon(spends(ledger.charges()), 1e-5)


def test_spent_budget_stays_spent(tmp_path):
    with federation_on(tmp_path, "new", ["finished-site-01"] * 2) as federation:
        federation.transport.network.run(lambda: False, 10)
    assert "too little is left" in queries.jobs(tmp_path)[0].detail
    assert 2.99 < epsilon(tmp_path / "0.db") <= 3
    budgets = queries.details(tmp_path, "new").budgets["site-01"]
    assert [(each.part, each.left) for each in budgets] == [("training", 0), ("held-out", 0)]


def test_a_job_that_was_under_way_finishes_within_its_budget(tmp_path):
    restore("training", tmp_path / state.FILE)
    with federation_on(tmp_path, "halfway", ["halfway-site-01", "halfway-site-02"]) as federation:
        federation.run()
    assert [r.number for r in queries.rounds(tmp_path, "halfway")] == list(range(1, 9))
    site_status = federation.learner.roster.site_statuses["site-01"]
    assert (site_status.records, site_status.classes) == (410.46875, (165.515625, 199.78125))
    assert 2.99 < epsilon(tmp_path / "0.db") <= 3
