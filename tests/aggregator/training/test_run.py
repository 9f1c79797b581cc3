"""Whole jobs on the in-memory network, with faults."""

from collections import defaultdict
from itertools import groupby

import numpy as np
import pytest
from msgspec.structs import replace

from aggregator.training import queries, state
from aggregator.training.job import open_job
from aggregator.training.learner import all_scores
from edge_agent.training.ledger import spends
from fedsense.errors import InputError
from fedsense.privacy import accounting
from fedsense.privacy.summation import Terms
from fedsense.protocol import codec
from fedsense.protocol.messages import Announce, Downward, Reply, Upward, pack, unpack
from fedsense.training.messages import Task
from fedsense.training.strategies import STRATEGIES
from sim.training import demo
from sim.training.federation import Clinic, job_settings
from tests.training.clinics import clinics, federate, network, patients

JOB = "simulation"


def accuracy(federation):
    test = patients(500, seed=99)
    scores = all_scores(network(), federation.learner.progress.average, test)
    return np.mean(scores.argmax(axis=1) == test.labels)


def uploads(payload):
    message = unpack(payload, Upward, 10**9)
    return message if isinstance(message, Reply) and message.stage == "upload" else None


def masked(payload):
    return (reply := uploads(payload)) and reply.body


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_learns_within_the_jobs_epsilon(tmp_path, strategy):
    with federate(tmp_path, clinics(3), strategy=strategy, rounds=20) as federation:
        federation.run()
    rounds = queries.rounds(tmp_path, JOB)
    assert accuracy(federation) > 0.9
    assert [r.number for r in rounds] == list(range(1, 21))
    assert np.all(np.diff([r.epsilon for r in rounds]) > 0)
    assert rounds[-1].epsilon < 2.99 < federation.learner.worst_epsilon() <= 3
    assert queries.jobs(tmp_path)[0].state == "finished"
    assert federation.learner.record.offer.masked == (strategy != "fedmedian")


def test_the_secure_sum_changes_nothing_but_rounding(tmp_path):
    weights = []
    for masked in (True, False):
        with federate(tmp_path / str(masked), clinics(3), secure_sum=masked) as federation:
            federation.run()
        weights.append(federation.learner.progress.average)
    assert weights[0] == pytest.approx(weights[1], abs=1e-3)


@pytest.mark.parametrize(("age", "expected"), [(55, (1, 1)), (34, (1, 0.63)), (89, (0.51, 1))])
def test_the_larger_class_is_sampled_less_and_none_more(tmp_path, monkeypatch, age, expected):
    sampled, clipped_sum = [], network().clipped_sum

    def spy(weights, inputs, labels, thresholds):
        sampled.extend(labels)
        return clipped_sum(weights, inputs, labels, thresholds)

    monkeypatch.setattr(network(), "clipped_sum", spy)
    records = patients(20_000, age=age)
    with federate(tmp_path, [Clinic(records)] * 2) as federation:
        federation.run()
    rates = np.bincount(sampled) / (2 * 8 * np.bincount(records.labels))
    assert rates == pytest.approx(0.25 * np.array(expected), rel=0.06)


def test_k_of_n_sites_take_even_turns_at_less_noise(tmp_path):
    with federate(tmp_path, clinics(5), sites_per_round=2, rounds=10) as federation:
        federation.run()
    sites = queries.sites(tmp_path, JOB)
    assert [r.sites for r in queries.rounds(tmp_path, JOB)] == [2] * 10
    assert [site.rounds for site in sites] == [4] * 5
    assert all(2.99 < site.epsilon_aggregator <= 3 for site in sites)


def test_a_straggler_delays_one_round_and_is_charged_for_what_was_lost(tmp_path):
    with federate(tmp_path, clinics(3)) as federation:
        federation.run_round()
        slow, clock = federation.agents["site-02"], federation.transport.clock
        before = clock.monotonic()
        federation.transport.network.tap = lambda node, _, sent: (
            [] if node is slow and uploads(sent) else [sent]
        )
        for _ in range(7):
            federation.run_round()
        rounds_took = clock.monotonic() - before
        federation.run()
        really_spent = accounting.epsilon(
            spends(federation.sites["site-02"].ledger.charges()), 1e-5
        )
    assert [r.sites for r in queries.rounds(tmp_path, JOB)] == [3] + [2] * 7
    assert rounds_took < 1.5 * federation.learner.settings.timeout
    site = queries.sites(tmp_path, JOB)[1]
    assert site.epsilon_model < site.epsilon_aggregator == really_spent


def test_rounds_come_to_wait_for_a_site_that_is_only_slow(tmp_path):
    with federate(tmp_path, clinics(3), timeout=1, pause=1) as federation:
        clock, job = federation.transport.clock, federation.agents["site-02"]._jobs["training"]
        admit = job.admit

        def slowly(terms, task):
            admission, ready = admit(terms, task), clock.monotonic() + 3 * isinstance(terms, Terms)
            return admission._replace(
                contribute=lambda: admission.contribute() if clock.monotonic() >= ready else None
            )

        job.admit = slowly
        federation.run()
    assert [r.sites for r in queries.rounds(tmp_path, JOB)] == [2, 2, 3, 3, 3, 3, 3, 3]


def test_the_wait_comes_back_down_once_rounds_are_quick_again(tmp_path, monkeypatch):
    with federate(tmp_path, clinics(2), timeout=1) as federation:
        rounds, net = federation.aggregator.rounds, federation.transport.network
        waits, opened, agents = [], rounds.open, federation.agents.values()
        federation.run_round()
        monkeypatch.setattr(
            rounds, "open", lambda kind, call: (waits.append(call.timeout), opened(kind, call))
        )
        net.tap = lambda node, _, sent: [] if node in agents and masked(sent) else [sent]
        assert net.run(lambda: 8 in waits, 60)
        net.tap = lambda _node, _topic, sent: [sent]
        federation.run()
    assert [wait for wait, _ in groupby(waits) if wait < 60][-4:] == [8, 4, 2, 1]


def test_an_abandoned_round_is_tried_again_at_no_further_cost(tmp_path):
    with federate(tmp_path, clinics(2)) as federation:
        federation.run_round()
        net, group = (
            federation.transport.network,
            federation.aggregator.rounds.groups[f"training {JOB}"],
        )
        agents = federation.agents.values()
        net.tap = lambda node, _, sent: [] if node in agents and uploads(sent) else [sent]
        net.run(lambda: group.abandoned)
        assert queries.jobs(tmp_path)[0].state == "waiting"
        net.tap = lambda _node, _topic, sent: [sent]
        federation.run()
    assert (queries.jobs(tmp_path)[0].state, len(queries.rounds(tmp_path, JOB))) == ("finished", 8)


def test_lost_repeated_and_damaged_messages_change_no_guarantee(tmp_path):
    rng = np.random.default_rng(0)

    def tap(_node, _topic, sent):
        return [[], [sent, sent], [sent[: len(sent) // 2]], [sent]][min(3, rng.integers(12))]

    with federate(tmp_path, clinics(4), rounds=12) as federation:
        federation.transport.network.tap = tap
        federation.run()
        spent = [spends(site.ledger.charges()) for site in federation.sites.values()]
    assert federation.learner.record.round == 12
    for ledger, site in zip(spent, queries.sites(tmp_path, JOB), strict=True):
        assert accounting.epsilon(ledger, 1e-5) <= site.epsilon_aggregator <= 3


def test_a_release_that_is_not_a_reply_is_dropped_and_the_round_ends(tmp_path):
    with federate(tmp_path, clinics(3), strategy="fedmedian") as federation:
        federation.run_round()

        def tap(node, _, sent):
            reply = node is federation.agents["site-01"] and uploads(sent)
            return [pack(Reply(reply.label, reply.stage, reply.body, b"junk")) if reply else sent]

        federation.transport.network.tap = tap
        federation.run()
    assert federation.aggregator.dropped["malformed"]
    assert queries.rounds(tmp_path, JOB)[-1].sites == 2


def test_a_waiting_job_says_for_whom(tmp_path):
    with federate(tmp_path, clinics(3), quorum=3) as federation:
        federation.transport.network.remove(federation.agents["site-01"])
        federation.sites["site-02"].subjects = {}
        federation.transport.network.run(lambda: False, 200)
    (job,) = queries.jobs(tmp_path)
    assert job.state == "waiting"
    assert job.detail == "site-01 is offline; site-02 has not approved it"
    assert queries.model_path(tmp_path, JOB) is None


def test_a_sum_is_as_large_as_the_most_careful_site_demands(tmp_path):
    with federate(tmp_path, clinics(4), quorum=2) as federation:
        for name, smallest in (("site-01", 3), ("site-02", 5)):
            site = federation.sites[name]
            site.settings = replace(site.settings, min_cohort=smallest)
        federation.run()
    assert [site.rounds for site in queries.sites(tmp_path, JOB)] == [8, 0, 8, 8]


def test_a_job_stops_with_a_model_when_its_sites_have_spent_their_budget(tmp_path):
    with federate(
        tmp_path, clinics(3, trust="peers"), shared_noise={"dropouts": 0}, quorum=3
    ) as federation:
        federation.run_round()
        net, group = (
            federation.transport.network,
            federation.aggregator.rounds.groups[f"training {JOB}"],
        )
        net.tap = lambda node, _, sent: (
            [] if node is federation.agents["site-01"] and uploads(sent) else [sent]
        )
        net.run(lambda: group.abandoned)
        net.tap = lambda _node, _topic, sent: [sent]
        federation.run()
    (job,) = queries.jobs(tmp_path)
    assert (job.state, job.round) == ("stopped", 7)
    assert job.detail.endswith("site-01, site-02, site-03 ran out")
    assert queries.model_path(tmp_path, JOB).exists()


def test_only_one_draw_of_a_rounds_noise_is_ever_sent_out(tmp_path, monkeypatch):
    """The aggregator dies before it can save its second round, and again just after it has."""
    sent = defaultdict(set)

    def listen(node, topic, payload):
        if topic.startswith("fedsense/to/"):
            match unpack(payload, Downward, 10**9):
                case Announce(terms=Terms(), task=task):
                    task = codec.decode(task, Task)
                    sent[task.round].add(task.weights.tobytes())
        return [payload]

    def die(*_):
        raise OSError("the disk is full")

    def run(seed, rounds):
        with federate(tmp_path, clinics(2, score=0.2), seed=seed) as federation:
            federation.transport.network.tap = listen
            for _ in range(rounds):
                federation.run_round()
            federation.transport.network.run(lambda: False, 0)

    run(0, rounds=1)
    with monkeypatch.context() as failing:
        failing.setattr(state, "save_round", die)
        with pytest.raises(OSError, match="full"):
            run(1, rounds=1)
    assert [row.number for row in queries.rounds(tmp_path, JOB)] == [1]
    run(2, rounds=1)
    run(3, rounds=2)
    assert [len(sent[number]) for number in (1, 2, 3, 4)] == [1, 1, 1, 1]
    assert len(set().union(*sent.values())) == len(sent)


def test_rounds_that_a_restore_has_lost_still_count_against_users_of_the_model(tmp_path):
    with federate(tmp_path, clinics(2)) as federation:
        for _ in range(3):
            federation.run_round()
        site_history = federation.learner.roster.site_histories["site-01"]
        site_history.turns, site_history.published = site_history.turns - 3, ()
        federation.run()
    forgetful, other = queries.sites(tmp_path, JOB)
    assert forgetful.epsilon_model == other.epsilon_model


def test_a_job_resumes_only_on_the_terms_that_it_began_with(tmp_path):
    with federate(tmp_path, clinics(2)) as federation:
        federation.run_round()
    with federate(tmp_path, clinics(2), timeout=5) as resumed:
        assert resumed.learner.record.offer == federation.learner.record.offer
        assert resumed.learner.progress.round == 1
    with pytest.raises(InputError, match="new name"), federate(tmp_path, clinics(2), epsilon=8):
        pass


def test_the_aggregator_publishes_no_exact_accuracy_on_its_private_records(tmp_path):
    table = demo.write_patients(tmp_path / "own.csv", 50, np.random.default_rng(0))
    settings = job_settings(2, bundle=demo.BUNDLE, validation=table, own_records=table)
    with federate(tmp_path, clinics(2)) as federation, pytest.raises(InputError, match="is both"):
        open_job(federation.aggregator, [settings], tmp_path / "other")


def test_the_aggregators_own_epoch_helps_and_is_accounted(tmp_path):
    results = []
    for own in (None, patients(3000, seed=7)):
        with federate(
            tmp_path / str(len(results)), clinics(2, records=5), own=own, rounds=10
        ) as federation:
            federation.run()
        results.append(accuracy(federation))
    assert results[0] < 0.8 < 0.9 < results[1]
    assert 2.99 < accounting.epsilon(federation.learner.record.own_spent, 1e-5) <= 3


@pytest.mark.parametrize(
    ("sites", "keys", "message"),
    [
        (1, {}, "two sites or more"),
        (3, {"strategy": "fedmax"}, "fedyogi"),
        (3, {"sites_per_round": 4}, "sites_per_round"),
        (9, {"shared_noise": {}, "strategy": "fedmedian"}, "secure sum"),
        (9, {"shared_noise": {}, "local_steps": 2}, "local_steps"),
        (30, {"shared_noise": {"colluders": 9}}, "colluders"),
        (3, {"name": "../model"}, "name"),
        (3, {"mode": "no-dp"}, "unknown field"),
        (3, {"epsilon": float("inf")}, "epsilon"),
    ],
)
def test_settings_that_cannot_work_are_refused(sites, keys, message):
    with pytest.raises(InputError, match=message):
        job_settings(sites, **keys)
