"""How soon the console draws each page of a large network, and how soon it names each fault."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
from msgspec.structs import replace

from aggregator import status
from aggregator.console.process import serving
from aggregator.settings import InfluxSettings
from aggregator.store import schema
from fedsense.protocol import codec
from fedsense.protocol.messages import Hello
from fedsense.protocol.recovery import KIND, SensorOffer, SensorOffers
from fedsense.readings.stations import Station
from fedsense.storage.database import transaction
from sim import datasets, servers
from sim.network import open_transport
from sim.testbed import Options, open_testbed
from tests import stores
from tests.browser import DESKTOP, chromium
from tests.delivery import proxy
from tests.town import Heartbeat

SLOTS = 168
PATIENCE = 60.0
# What each page shows last.
PAGES = {
    "Signals, the map": ("signals", "[data-stations]:not([data-stations='0'])"),
    "Signals, the chart": ("signals", ".chart[data-drawn]"),
    "Sensors": ("sensors", "tbody td"),
    "Fleet": ("fleet", "tbody td"),
    "Alerts": ("alerts", ".card .small"),
    "Reports": ("reports", "tbody td"),
    "Training": ("training", ".card"),
    "Compliance": ("compliance", ".gains li"),
}
# `painted` gives the page's clock once a selector matches and the next frame has been drawn.
WATCH = """
sessionStorage.setItem("token", "%s");
window.painted = new Promise(resolve => new MutationObserver((_, watcher) => {
    if (!document.querySelector("%s")) return;
    watcher.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}).observe(document, {subtree: true, childList: true, attributes: true}));
"""


def fill(folder: Path, count: int) -> list[str]:
    """A week of hours up to now. Only the size and shape of the values matter here."""
    rng = np.random.default_rng(0)
    stations = [Station(f"s{n}", *rng.normal([40, 116]).tolist()) for n in range(count)]
    values = 50 + rng.normal(size=(count, SLOTS)).cumsum(axis=1)
    start = (int(time.time()) // 3600 - SLOTS) * 3600
    stores.write(folder, stations, values, start=start, reported=rng.random(values.shape) < 0.9)
    with closing(schema.connect(folder)) as db, transaction(db):
        for s in stations:
            offer = SensorOffers((SensorOffer("pm25", s.sensor, "1h", 40.0, 116.0, 1.0, 10.0),))
            hello = codec.encode(Hello(0, {KIND: codec.encode(offer)}))
            db.execute("INSERT INTO devices (name, hello) VALUES (?, ?)", (s.sensor, hello))
    return [station.sensor for station in stations]


def busy() -> float:
    """The processor seconds of the console and of the browser, so far."""
    times = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return sum(sum(each[:4]) for each in times)


def drawing(folder: Path, count: int, repeats: int) -> Iterator[str]:
    """Each visit is a new browser profile, with nothing cached."""
    heart, settings = Heartbeat(folder, fill(folder, count)), stores.settings(folder)
    with heart.beating(), serving(settings), chromium() as browser:
        httpx.get(stores.url(settings), timeout=60)
        for name, (view, selector) in PAGES.items():
            wall, cpu = [], []
            for _ in range(repeats):
                page = browser.new_page(**DESKTOP)
                page.add_init_script(WATCH % (stores.READ, selector))
                page.wait_for_timeout(1500)  # for the browser to finish opening its window
                before = busy()
                page.goto(f"{stores.url(settings)}/#{view}", wait_until="commit")
                page.wait_for_selector(selector, timeout=1000 * PATIENCE)
                wall.append(page.evaluate("painted") / 1000)
                cpu.append(busy() - before)
                page.close()
            yield f"| {name} | {median(wall):.2f} s | {max(wall):.2f} s | {median(cpu):.2f} s |"


def naming(folder: Path) -> Iterator[str]:
    """28 agents and an aggregator over Mosquitto, with InfluxDB, while Fleet is open."""
    data = datasets.load("vlinder")
    slot = data.step.slot(time.time())

    def until(seen: Callable[[], object], *, running: bool = True) -> float:
        began = time.monotonic()
        while not seen():
            if time.monotonic() > began + PATIENCE:
                raise TimeoutError(page.locator(".alert").inner_text())
            if running:
                transport.network.run(lambda: False, 0.1)
            page.wait_for_timeout(20)
        return time.monotonic() - began

    def named(fault: str, words: str, *, running: bool = True) -> str:
        notice = page.locator(".alert", has_text=words)
        return f"| {fault} | {until(notice.count, running=running):.1f} s |"

    def live() -> None:
        until(lambda: page.locator("#health").inner_text() == "Live")
        transport.network.run(lambda: False, status.INTERVAL + 0.1)  # so that its status is new

    def close_slot() -> None:
        nonlocal slot
        testbed.feed(slot, data.readings[:, :1])
        testbed.close_slot(slot)
        slot += 1

    with (
        servers.influxdb(folder) as influx,
        proxy(f"http://{servers.LOOPBACK}:{influx.port}") as gate,
        open_transport("mqtt", folder, time.time()) as transport,
        open_testbed(
            data,
            Options(duration=data.step, influxdb=InfluxSettings(url=gate.url)),
            transport,
            folder,
        ) as testbed,
        serving(settings := replace(testbed.settings, console=stores.console_settings(folder))),
        chromium() as browser,
    ):
        close_slot()
        page = browser.new_page(**DESKTOP)
        page.goto(f"{stores.url(settings)}/#token={stores.READ}")
        page.get_by_role("link", name="Fleet", exact=True).click()
        live()
        yield named("The aggregator hangs", "has stopped or hangs", running=False)
        live()
        children = psutil.Process().children()
        (console,) = (child for child in children if "aggregator.console" in child.cmdline())
        console.suspend()
        try:
            yield named("The console's process is frozen", "This page is as it was")
        finally:
            console.resume()
        live()
        conflict = 400, b'{"error": "partial write: field type conflict dropped=28"}'
        gate.answer = lambda path, body: (
            conflict if "sensor=" in body and "/write" in path else None
        )
        close_slot()
        yield named("InfluxDB refuses every point", "InfluxDB is out of date")
        for sensor in testbed.sensors:
            transport.network.remove(sensor.agent)
        yield named("Every agent stops", "No device of")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=5_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with TemporaryDirectory() as large, TemporaryDirectory() as live:
        print(f"| Page, with {args.sensors:,} sensors | Median | Worst | Processor |")
        print("|---|---|---|---|")
        for row in drawing(Path(large), args.sensors, args.repeats):
            print(row, flush=True)
        print("\n| Fault | Named on the page after |\n|---|---|")
        for row in naming(Path(live)):
            print(row, flush=True)


if __name__ == "__main__":
    main()
