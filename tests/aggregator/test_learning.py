"""Factors are learnt on the devices, and the series doesn't depend on which of them answered."""

import pytest
from msgspec.structs import replace

from fedsense.protocol import codec
from fedsense.protocol.messages import Note, pack
from fedsense.protocol.recovery import KIND, FitAnswer, Tasks
from tests.city import opened, station


def series(town):
    return {name: town.rows(name, "value, low, high") for name in town.sensors}


def run(city, spoil=lambda name, fit: fit, **options):
    """Twelve slots, and the sensors whose fits reached the aggregator."""
    town, answered = city(5, **options), set()

    def tap(node, topic, payload):
        if not isinstance(message := opened(payload), FitAnswer):
            return [payload]
        if (message := spoil(message.sensor, message)) is None:
            return []
        answered.update([message.sensor] if message.fit else [])
        return [pack(Note(KIND, codec.encode(message)))]

    town.network.tap = tap
    town.run(12, patience=25)
    return town, answered


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_the_aggregator_stands_in_with_the_very_same_result(city, solver):
    everyone, answered = run(city, solver=solver)
    assert answered == everyone.sensors.keys()
    some, answered = run(city, lambda name, fit: fit if name > "s001" else None, solver=solver)
    assert answered == {"s002", "s003", "s004"}
    metered, answered = run(city, metered=True, solver=solver)
    assert answered == set()
    assert series(everyone) == series(some) == series(metered)


def test_a_devices_own_fit_is_the_one_that_counts(city):
    fits = {}

    def swap(name, fit):
        fits[name] = fit.fit
        return replace(fit, fit=fits["s000"]) if name == "s001" else fit

    assert series(run(city, swap)[0]) != series(run(city)[0])


@pytest.mark.parametrize("fit", [b"\xc0", b"", None])
def test_a_fit_that_is_unreadable_or_declined_is_stood_in_for(city, fit):
    town, _ = run(city, lambda name, own: replace(own, fit=fit) if name == "s001" else own)
    assert series(town) == series(run(city)[0])
    assert bool(town.node.dropped["malformed"]) == (fit is not None)


def test_a_device_gets_no_row_but_its_own(city):
    town, rows = city(4), set()
    town.join(station(7), metered=True)

    def tap(node, topic, payload):
        if isinstance(message := opened(payload), Tasks):
            rows.update((topic.rpartition("/")[2], sensor) for sensor in message.rows)
        return [payload]

    town.network.tap = tap
    town.run(4, patience=5)
    assert rows == {(name, name) for name in ("s000", "s001", "s002", "s003")}


def test_a_device_that_never_answers_delays_no_slot(city):
    town = city(3)
    town.run(4)
    town.network.tap = lambda n, t, payload: (
        [] if isinstance(opened(payload), FitAnswer) else [payload]
    )
    waited = False
    for slot in range(4, 12):
        town.run(1)
        waited |= bool(town.status().awaited)
        assert slot in town.reported("s001")
    assert waited
