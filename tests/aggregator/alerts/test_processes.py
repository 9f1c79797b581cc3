"""A real aggregator and agent, with a webhook, a mail server and Prometheus on loopback."""

import email
import email.policy
import json
import re
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import yaml
from aiosmtpd.controller import Controller

from aggregator.alerts import history
from aggregator.alerts.history import AlertCause
from aggregator.console.process import serving
from fedsense.client import Client
from sim import servers
from tests import stores
from tests.delivery import proxy
from tests.support import require

ROOT = Path(__file__).parents[3]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Mailbox:
    def __init__(self):
        self.texts, self.open = [], True

    async def handle_DATA(self, server, session, envelope):
        if not self.open:
            return "451 try later"
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.texts.append(message.get_body(["plain"]).get_content())
        return "250 OK"


@pytest.fixture
def mailbox():
    controller = Controller(box := Mailbox(), "127.0.0.1", box_port := servers.free_port())
    controller.start()
    box.url = f"mailto://127.0.0.1:{box_port}?from=fedsense@example.org&to=duty@example.org"
    yield box
    controller.stop()


@pytest.fixture
def webhook():
    with proxy("") as server:

        def answer(path, body):
            if server.open:
                server.texts.append(json.loads(body)["message"])
            return 200 if server.open else 503, b""

        server.answer, server.texts, server.open = answer, [], True
        yield server


def events(texts):
    return Counter(re.findall(r"Alert \d+ is \w+", "\n".join(texts)))


def test_each_event_arrives_once_across_a_kill_and_an_outage(tmp_path, mosquitto, webhook, mailbox):
    console, broker = (
        stores.console_settings(tmp_path),
        {"host": "127.0.0.1", "port": mosquitto.port},
    )
    (tmp_path / "notify.txt").write_text(f"{webhook.url.replace('http', 'json')}\n{mailbox.url}\n")
    tokens = {"read_token_file": "read.token", "admin_token_file": "admin.token"}
    source = {"type": "file", "path": "reading", "every": "1s"}
    configs = {
        "aggregator": {
            "signals": [{"name": "pm25", "step": "1s", "grace": 0.2}],
            "console": {"port": console.port, **tokens},
            "timeout": 2,
            "alerts": {"notify_file": "notify.txt", "limits": [{"signal": "pm25", "above": 50}]},
        },
        "agent": {
            "device": "roof",
            "trust_clock": True,
            "sensors": [
                {"id": "<b>", "signal": "pm25", "step": "1s", "noise": False, "source": source}
            ],
        },
    }
    for name, config in configs.items():
        text = yaml.dump(config | {"state": f"{name}-state", "broker": broker})
        (tmp_path / f"{name}.yaml").write_text(text)
    aggregator, agent = (
        servers.Process(
            [sys.executable, "-m", "fedsense", name, "-c", tmp_path / f"{name}.yaml"],
            tmp_path / f"{name}.log",
        )
        for name in configs
    )

    def read(value):
        (tmp_path / "next").write_text(f"{value}\n")
        (tmp_path / "next").replace(tmp_path / "reading")

    def all_sent(count):
        with history.reading(tmp_path / "aggregator-state") as db:
            waiting = sum(receiver.waiting for receiver in history.receivers(db))
        return not waiting and all(len(events(r.texts)) >= count for r in (webhook, mailbox))

    read(90)
    with aggregator, agent, Client(f"http://127.0.0.1:{console.port}", stores.READ) as client:
        wait_until(lambda: all_sent(1))
        webhook.open = mailbox.open = False
        read(10)
        wait_until(lambda: aggregator.log.read_text().count("Alerts wait for it") == 2)
        assert [r["waiting"] for r in client.get("alerts")["receivers"]] == [1, 1]
        aggregator.kill()
        for value in (95, 12):  # a whole event, while the aggregator is down
            read(value)
            time.sleep(3)
        webhook.open = mailbox.open = True
        aggregator.start()
        wait_until(lambda: all_sent(4))
        time.sleep(2.5)  # another check, which must add nothing
        assert client.alerts().resolved.notna().tolist() == [True, True]
    expected = {f"Alert {n} is {state}": 1 for n in (1, 2) for state in ("firing", "resolved")}
    assert events(webhook.texts) == events(mailbox.texts) == expected
    assert events([aggregator.log.read_text()]) == expected
    assert "pm25 at <b> was 90" in webhook.texts[0]


def test_prometheus_scrapes_the_metrics_and_fires_the_rules(tmp_path):
    require(servers.find("prometheus"), "Prometheus")
    stores.town(tmp_path)
    with closing(history.connect(tmp_path)) as db:
        for kind in ("LimitPassed", "DeviceSilent", "StoreStalled"):
            history.fire(db, AlertCause(kind, "", stores.HOSTILE[3], "filled", "", 0), 0)
    settings, port = stores.settings(tmp_path), servers.free_port()
    manual = (ROOT / "docs/alerts.md").read_text()
    config = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)[-1])
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"][0]["targets"] = [f"127.0.0.1:{settings.console.port}"]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    command = [
        servers.find("prometheus"),
        f"--config.file={tmp_path / 'prometheus.yml'}",
        f"--storage.tsdb.path={tmp_path / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]

    def firing():
        response = httpx.get(f"http://127.0.0.1:{port}/api/v1/alerts")
        alerts = response.json()["data"]["alerts"] if response.is_success else []
        found = {a["labels"]["alertname"]: a for a in alerts if a["state"] == "firing"}
        return len(found) == 3 and found

    with serving(settings), servers.Server(command, tmp_path / "prometheus.log", port):
        alerts = wait_until(firing)
    assert set(alerts) == {"FedsenseLimit", "FedsenseDevice", "FedsenseStalled"}
    summary = alerts["FedsenseLimit"]["annotations"]["summary"]
    assert f"at {stores.HOSTILE[3]}, on filled values" in summary
