import re
from contextlib import closing
from math import ceil

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from aggregator.training import queries, scores, state, submissions
from aggregator.training.materials import Materials
from fedsense.client import Client
from fedsense.protocol.messages import Downward, Reply, Upward, unpack
from fedsense.training import evaluation, schema_file, statistics
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import open_records
from fedsense.training.study import Measured
from sim.network import in_memory
from sim.training import demo
from sim.training.federation import Clinic, job_settings, open_federation
from tests.browser import PHONE, button, downloaded
from tests.stores import ADMIN, READ

DAY = 86_400
SITES = ["site-01", "site-02", "site-03"]


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    path = tmp_path_factory.mktemp("patients") / "patients.csv"
    demo.write_patients(path, 600, np.random.default_rng(0))
    return open_records(path, Bundle.load(demo.BUNDLE).schema)


@pytest.fixture(scope="module")
def trained(_town, patients):
    """Two jobs. In the newer, one site has little budget, one trusts us, and one leaves."""
    network = NeuralNetwork(Bundle.load(demo.BUNDLE))
    usual, materials = Clinic(patients.map(network.features)), Materials(network)
    old = job_settings(2, name="older", rounds=1)
    with open_federation(old, materials, [usual] * 2, in_memory(0), _town.folder) as federation:
        federation.run()
    clinics = [usual, usual._replace(budget=0.5), usual._replace(trust="aggregator"), usual]
    job = job_settings(4, name="newer", rounds=8)
    with open_federation(job, materials, clinics, in_memory(DAY), _town.folder) as federation:
        for _ in range(2):
            federation.run_round()
        federation.transport.network.remove(federation.agents["site-04"])
        federation.transport.clock.jump_to(2 * DAY)
        federation.run()
    return job


def is_upload(payload):
    message = unpack(payload, Upward | Downward, len(payload))
    return isinstance(message, Reply) and message.stage == "upload"


def site(page, name):
    return page.locator(".sites").get_by_role("row", name=name)


def test_the_newest_job_shows_what_sets_each_site_apart(open_page, town, trained):
    page = open_page("training")
    expect(page.locator(".job")).to_contain_text(re.compile("newer.*Finished.*at 3 Jan 1970"))
    expect(site(page, "site-02")).to_contain_text("times the others' noise")
    expect(site(page, "site-03").locator("[data-label$=aggregator]")).to_have_text("no guarantee")
    expect(site(page, "site-04")).to_contain_text(re.compile("Dropped out after round [23]"))
    expect(site(page, "site-01").locator(".fault")).to_have_count(0)
    for each in queries.sites(town.folder, "newer"):
        shown = site(page, each.site).locator("[data-label$=model]")
        expect(shown).to_have_text(f"{ceil(100 * each.epsilon_model) / 100:.2f}")
    scores.record(town.folder, "site-01", 0.25)
    expect(site(page, "site-01")).to_contain_text("now 0.25")
    expect(page.locator(".chart[data-drawn]")).to_have_count(3)
    model = queries.model_path(town.folder, "newer")
    assert downloaded(page, "Download model").read_bytes() == model.read_bytes()
    page.get_by_role("link", name="older").click()
    page.reload()
    expect(page.get_by_text("1 of 1", exact=True)).to_be_visible()
    with Client(town.url, READ) as client:
        assert list(client.rounds("newer").number) == list(range(1, 9))
    assert 'fedsense_epsilon{job="newer"}' in town.http.get("/metrics").text


def test_a_job_that_stops_for_lack_of_budget_names_the_site(open_page, town, patients):
    network = NeuralNetwork(Bundle.load(demo.BUNDLE))
    job, clinics = job_settings(2, name="short", rounds=2), [Clinic(patients.map(network.features))]
    with open_federation(job, Materials(network), clinics * 2, in_memory(0), town.folder) as run:
        run.run_round()
        # An update that is lost has still been paid for.
        network, group = run.transport.network, run.aggregator.rounds.groups["training short"]
        network.tap = lambda _node, _topic, sent: [] if is_upload(sent) else [sent]
        network.run(lambda: group.abandoned)
        network.tap = lambda _node, _topic, sent: [sent]
        run.run()
    page = open_page("training?job=short")
    expect(page.locator(".job")).to_contain_text(re.compile("Stopped.*site-01"))
    expect(site(page, "site-01")).to_contain_text("Its budget allows no more of this job")


def answer(town, job, vectors):
    """Store what each site would send: the sum of its `vectors`, with slight noise."""
    with closing(state.connect(town.folder)) as db:
        plan = submissions.named(db, job).plan
        if plan.kind == "evaluation":
            plan = replace(plan, edges=evaluation.choose_edges(plan.schema, (), 600))
            submissions.revise(db, job, plan)
        for name in SITES:
            total = vectors(plan, name).sum(axis=0).astype(np.float32)
            state.save_answer(db, job, name, Measured(total, 1.0, "record"))


def submit(page, name, sites=()):
    page.get_by_label("Name").fill(name)
    for each in sites:
        page.get_by_label(each).check()
    page.reload()
    button(page, "Submit").dblclick()
    expect(page.locator(".job")).to_contain_text(re.compile(f"{name}.*Queued"))


def test_a_job_is_submitted_and_cancelled(open_page, town, trained):
    page = open_page("training", ADMIN)
    button(page, "New job").click()
    page.get_by_label("Bundle").set_input_files(__file__)
    expect(page.locator("form [role=alert]")).to_be_visible()
    page.get_by_label("Bundle").set_input_files(demo.BUNDLE)
    expect(page.get_by_text("Choose the sites.")).to_be_visible()
    page.get_by_label("Epsilon", exact=True).fill("1.5")
    submit(page, "again", SITES[:2])
    button(page, "Cancel job").click()
    button(page, "Cancel it").click()
    page.get_by_text("Audit trail").click()
    expect(page.locator("details")).to_contain_text("Cancelled: again")
    job = queries.job(town.folder, "again")
    assert (job.state, job.epsilon, list(job.sites)) == ("cancelled", 1.5, SITES[:2])


def test_statistics_and_an_evaluation_name_the_odd_site(open_page, town, trained, patients):
    schema, everyone = Bundle.load(demo.BUNDLE).schema, np.arange(len(patients))
    page = open_page("training?submit=statistics", ADMIN, **PHONE)
    file = {"name": "s.yaml", "mimeType": "text/plain", "buffer": schema_file.text(schema).encode()}
    page.get_by_label("Schema").set_input_files(file)
    submit(page, "look", SITES)

    def described(plan, name):
        vectors = statistics.vectors(plan.schema, patients, everyone)
        return vectors[patients.labels == 1] if name == "site-03" else vectors

    answer(town, "look", described)
    expect(page.get_by_text(f"site-03 differs in {schema.label}")).to_be_visible()
    share = page.locator(".histogram").first.locator("[data-label=site-01]").nth(1)
    expect(share).to_contain_text(f"{patients.labels.mean():.0%} ±")

    page.get_by_role("link", name="newer").tap()
    button(page, "Evaluate").tap()
    submit(page, "test")

    def tested(plan, name):
        truth = evaluation.answers(plan.schema, patients, everyone)
        said = 0.1 + 0.8 * (1 - truth if name == "site-02" else truth)
        return evaluation.vectors(plan.schema, plan.edges, np.hstack([1 - said, said]), truth)

    answer(town, "test", tested)
    expect(page.get_by_text("The model does much worse at site-02: AUC is 0.00")).to_be_visible()
    expect(page.locator("[data-label=AUC]").nth(1)).to_contain_text("1.00 ±")
    expect(page.locator(".chart[data-drawn]")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
