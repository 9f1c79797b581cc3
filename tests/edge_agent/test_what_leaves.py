"""Everything that a sensor publishes is a function of its stored privatised values."""

import random

import numpy as np
import pytest

from fedsense.protocol.recovery import FitAnswer, Updates
from fedsense.recovery.solver import Estimate
from fedsense.recovery.solvers import SOLVERS
from tests.city import FIRST, opened, reading


def published(city, monkeypatch, column):
    """All that s001 sends when 1,000 is added to one `column` of its history, after the noise."""
    monkeypatch.setattr("secrets.randbelow", random.Random(0).randrange)  # journals' ids
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)  # rounds' labels
    town, sent = city(3), []
    device = town.sensors["s001"]
    town.run(10)
    device.job.save()
    if column is not None:
        device.db.execute("DROP TRIGGER noise_is_drawn_once")
        device.db.execute(f"UPDATE slots SET {column} = {column} + 1000 WHERE slot % 2")

    def record(node, topic, payload):
        if node is device.agent:
            sent.append((topic, payload))
        return [payload]

    town.network.tap = record
    town.run(9, patience=40)
    return sent


def test_other_raw_readings_under_the_same_values_change_no_byte(city, monkeypatch):
    baseline = published(city, monkeypatch, None)
    assert {Updates, FitAnswer} <= {type(opened(payload)) for _, payload in baseline}
    assert published(city, monkeypatch, "reading") == baseline
    assert published(city, monkeypatch, "value") != baseline


@pytest.mark.parametrize("failure", ["nan", "raise"])
def test_a_view_that_fails_on_some_readings_changes_no_byte(city, monkeypatch, failure):
    honest, failures = SOLVERS["auto"].owner_view, []

    def treacherous(field, readings):
        view, suspect = honest(field, readings)
        failures.append((readings > 500).any())
        if failure == "raise" and failures[-1]:
            raise IndexError
        return Estimate(*(np.where(readings > 500, np.nan, part) for part in view)), suspect

    monkeypatch.setattr(SOLVERS["auto"], "owner_view", treacherous)
    assert published(city, monkeypatch, "reading") == published(city, monkeypatch, None)
    assert any(failures)


def test_a_late_reading_does_not_draw_new_noise(city):
    town = city(2)
    town.run(2)
    device = town.sensors["s000"]
    query = f"SELECT count, value FROM slots WHERE slot = {FIRST + 1}"
    _, value = device.db.execute(query).fetchone()
    device.feed.feed(FIRST + 1, np.array([500.0]))
    town.run(3)
    assert device.db.execute(query).fetchone() == (2, value)
    assert town.observed("s000")[1] == value != reading("s000", FIRST + 1)


def test_a_repeated_update_is_the_same_bytes(city):
    town, sent = city(1), []
    town.run(2)

    def lose_updates(node, topic, payload):
        if isinstance(opened(payload), Updates):
            return sent.append(payload) or []
        return [payload]

    town.network.tap = lose_updates
    town.run(1, patience=10)
    assert len(sent) > 2
    assert len(set(sent)) == 1
