from contextlib import closing

import pytest
from playwright.sync_api import expect

from aggregator.alerts import history
from aggregator.alerts.history import AlertCause
from aggregator.store import adjustments, health, schema
from aggregator.store.health import RegionHealth
from fedsense.recovery.health.report import Finding, GainAndOffset, Health
from tests import stores
from tests.browser import PHONE, button
from tests.stores import ADMIN, HOSTILE


@pytest.fixture
def sick(town):
    """Since two days ago, mill has read twice what it should."""
    since = town.last - 48 * 3600
    finding = Finding("mill", "gain", since, None, "it reads 2 times what it used to")
    calibrations = {"mill": GainAndOffset(2.0, 6.0, ("harbour",), True)}
    assessed = Health(("mill", "ÉCOLE"), (finding,), calibrations, ())
    with closing(schema.connect(town.folder)) as db:
        health.save(db, RegionHealth("pm25", 0, town.last, assessed))
        yield since, lambda: adjustments.history(db)
    stores.execute(town.folder, "DELETE FROM health")
    stores.execute(town.folder, "DELETE FROM adjustments")


def test_a_sick_sensor_is_named_corrected_excluded_and_restored(open_page, sick):
    since, stored = sick
    page = open_page("alerts", ADMIN, **PHONE)
    page.get_by_role("link", name="1 sick sensor: mill, changed gain").tap()
    row = page.get_by_role("row", name="mill").first
    expect(row).to_contain_text("It reads 2 times what it used to.")
    expect(row).to_contain_text("2.00 \u00d7 public stations + 6.0")

    def save(why):
        expect(page.get_by_label("Why")).to_be_in_viewport()
        page.get_by_label("Why").fill(why)
        page.reload()
        button(page, "Save").dblclick()
        expect(page.locator(".adjustments")).to_contain_text(why)

    button(row, "Correct").tap()
    page.get_by_label("Your name").fill("operator")
    save(HOSTILE[0])
    (made,) = stored()
    assert (made.sensor, made.start, made.stop) == ("mill", since, None)
    assert (made.gain, made.offset, made.who) == (0.5, -3, "operator")
    button(row, "Exclude").tap()
    save("no better")
    expect(page.get_by_role("button", name="Excluded")).to_contain_text("1")
    button(page, "Undo").first.tap()
    save("cleaned")
    assert [each.undone_why for each in stored()] == [None, "cleaned"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_an_alert_is_on_the_first_screen_and_leads_to_its_series(open_page, town):
    with closing(history.connect(town.folder)) as db:
        alarm = AlertCause(
            "LimitPassed", "the city's", "mill", "filled", "mill is at 74.", town.last
        )
        alert = history.fire(db, alarm, town.last)
        page = open_page("")
        page.get_by_role("link", name="1 alert: the city's at mill").click()
        expect(page.get_by_role("row", name="Firing")).to_contain_text("Estimates alone")
        history.resolve(db, alert, "it is over.", town.last + 3600, town.last + 3600)
    expect(page.get_by_text("No alert is firing.")).to_be_visible()
    button(page, "All").click()
    page.get_by_role("row", name="Resolved").get_by_role("link").click()
    expect(page.locator(".picked b")).to_have_text(["mill"])
