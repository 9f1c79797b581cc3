"""`fedsense enroll`."""

import argparse
import json
from contextlib import suppress
from pathlib import Path

import msgspec

from aggregator.commands import enroll_sources, noise_advice
from aggregator.deployment import ledger
from aggregator.deployment.bundles import Sensing
from aggregator.deployment.enrolment import Enrolled, enrol, restation
from aggregator.deployment.layout import Layout
from aggregator.deployment.replacement import Predecessor, predecessor
from aggregator.settings import AggregatorSettings, SignalSettings
from fedsense.config import settings
from fedsense.config.hub_stations import HubStation
from fedsense.errors import InputError
from fedsense.privacy.sensor import Guarantee, default_excursion
from fedsense.readings.stations import Station
from fedsense.timeline.slots import Step

_SETTINGS = (
    "signal",
    "excursion",
    "duration",
    "epsilon",
    "public",
    "private",
    "source",
    "hub",
    "gateway",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("name", nargs="?", metavar="NAME", help="one device")
    who.add_argument("--stations", type=Path, metavar="FILE", help="a device for each row")
    add = parser.add_argument
    add("-d", "--dir", type=Path, default=Path(), help="the deployment (default: this folder)")
    add("--latitude", type=float, metavar="DEGREES", help="north of the equator")
    add("--longitude", type=float, metavar="DEGREES", help="east of Greenwich")
    add("--signal", action="append", help="what it measures (default: every signal)")
    add(
        "--excursion",
        action="append",
        metavar="[SIGNAL=]SIZE",
        help="the size of the change that the noise must hide",
    )
    add("--duration", help="how long that change lasts (default: the deployment's, usually 1h)")
    add("--epsilon", type=float, metavar="E", help="how well it is hidden (default: 1)")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--public", action="store_true", help="its readings are public, and get no noise")
    kind("--private", action="store_true", help="add noise, though the deployment is public")
    add(
        "--source",
        action="append",
        metavar="[SIGNAL=]YAML",
        help="where readings come from, such as '{type: stdin}'. Repeat it as 'pm25={key: P2}' "
        "for what differs by signal",
    )
    add("--hub", type=Path, metavar="FILE", help="the one device serves every station in this file")
    add("--station-key", metavar="KEY", help="where a hub's messages name their station")
    add("--gateway", action="store_true", help="it trains on records, and has no sensor")
    add("--out", type=Path, metavar="DIR", help="where bundles go (default: the deployment's)")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    layout = Layout(args.dir)
    layout.check()
    hub = _hub(args)
    if hub and (path := restation(layout, args.name, hub)):
        _tell_restationed(args, len(hub), path)
        return
    old = predecessor(layout, args.name) if args.name else None
    if old is not None and (args.latitude, args.longitude) == (None, None) and not hub:
        args.latitude, args.longitude = old.station.latitude, old.station.longitude
    stations, out, like = _stations(args), (args.out or layout.bundles).resolve(), None
    if (
        old is not None
        and old.files
        and all(vars(args)[key] is None or vars(args)[key] is False for key in _SETTINGS)
    ):
        like = old.at(stations[0])
    elif old is not None and not hub:
        _inherit(args, old)
    sensing = None if args.gateway or like else _sensing(args, layout, hub)
    enrolled = enrol(layout, stations, sensing, out, by_name=args.stations is None, like=like)
    if like is not None and not args.json:
        print(f"{args.name} keeps the settings of the device that it replaces.")
    if args.json:
        print(json.dumps(enrolled._asdict(), default=str))
    else:
        _tell(enrolled, out, sensing)


def _inherit(args: argparse.Namespace, old: Predecessor) -> None:
    """Take from a replaced device what the command line leaves unsaid, its noise above all."""
    sensors = {sensor["signal"]: sensor for sensor in old.sensors}
    args.signal = args.signal or list(old.ownership.stations) or None
    sensors = {name: sensors[name] for name in args.signal or () if name in sensors}
    if sensors and not args.source:
        args.source = [f"{name}={json.dumps(s['source'])}" for name, s in sensors.items()]
    private = {n: s for n, s in sensors.items() if s.get("noise", "true").lower() != "false"}
    if private and not args.public:
        given = {text.rpartition("=")[0] for text in args.excursion or ()}
        args.private, args.excursion = True, args.excursion or []
        for name, sensor in private.items():
            if "excursion" in sensor and not given & {name, ""}:
                args.excursion.append(f"{name}={sensor['excursion']}")
        durations = (Step(sensor.get("duration", "1h")) for sensor in private.values())
        args.duration = args.duration or str(max(durations, key=lambda step: step.seconds))
        if args.epsilon is None:
            args.epsilon = min(float(sensor.get("epsilon", 1)) for sensor in private.values())
    elif sensors and not (args.private or args.excursion or args.duration or args.epsilon):
        args.public = True


def _hub(args: argparse.Namespace) -> list[HubStation]:
    if args.hub is None:
        if args.station_key is not None:
            raise InputError("--station-key is for a hub: name its stations with --hub FILE")
        return []
    if args.name is None or args.gateway or (args.latitude, args.longitude) != (None, None):
        raise InputError("a hub takes a name and its stations' file alone: enroll NAME --hub FILE")
    return enroll_sources.stations_of_hub(args.hub)


def _stations(args: argparse.Namespace) -> list[Station]:
    position = {"latitude": args.latitude, "longitude": args.longitude}
    given = sum(degrees is not None for degrees in position.values())
    if args.stations is not None:
        from fedsense.tables import read_stations  # slow to import

        if given:
            raise InputError("with --stations, positions come from the file")
        return read_stations(args.stations)
    if given == 1:
        raise InputError("give both --latitude and --longitude, or neither")
    try:
        return [msgspec.convert({"sensor": args.name, **position}, Station)]
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`--")) from error


def _sensing(args: argparse.Namespace, layout: Layout, hub: list[HubStation]) -> Sensing:
    config = settings.load(layout.config(), AggregatorSettings)
    known = {signal.name: signal for signal in config.signals}
    names = list(dict.fromkeys(args.signal or known))
    if not names or not known.keys() >= set(names):
        raise InputError(
            f"{layout.config()} lists the signals {list(known)}. Add this device's there first, "
            "or enrol it with --gateway"
        )
    signals, key = [known[name] for name in names], args.station_key
    sources = enroll_sources.sources(args.source or (), signals, hub=bool(hub), station_key=key)
    return Sensing(signals, _guarantees(args, signals, ledger.read(layout)), sources, hub, key)


def _guarantees(
    args: argparse.Namespace, signals: list[SignalSettings], defaults: ledger.Enrolments
) -> dict[str, Guarantee]:
    """Any word on the noise makes a sensor private."""
    chosen = args.excursion or args.duration or args.epsilon is not None
    if args.public and chosen:
        raise InputError(
            "--public means no noise, so it takes no --excursion, --duration or --epsilon"
        )
    if args.public or (defaults.public and not (chosen or args.private)):
        return {}
    epsilon, duration = (
        1.0 if args.epsilon is None else args.epsilon,
        Step(args.duration or defaults.duration),
    )
    if not 1e-3 <= epsilon <= 100:
        raise InputError("--epsilon takes a number from 0.001 to 100")
    excursions = dict(_excursion(text, [s.name for s in signals]) for text in args.excursion or ())
    guarantees = {}
    for signal in signals:
        size = excursions.get(signal.name) or default_excursion(
            signal.name, signal.unit, "--excursion"
        )
        guarantees[signal.name] = Guarantee(size, epsilon, duration, signal.step).checked()
    return guarantees


def _excursion(text: str, signals: list[str]) -> tuple[str, float]:
    signal, _, number = text.rpartition("=")
    if signal not in signals and (signal or len(signals) > 1):
        raise InputError(f"write --excursion SIGNAL={number}, with one of {', '.join(signals)}")
    with suppress(ValueError):
        if 1e-12 <= float(number) <= 1e12:
            return signal or signals[0], float(number)
    raise InputError(f"--excursion takes a positive number, not {number!r}")


def _tell_restationed(args: argparse.Namespace, count: int, path: Path) -> None:
    if args.json:
        print(json.dumps({"stations": count, "file": str(path)}))
    else:
        print(f"{args.name} now has {count:,} stations, and keeps its keys, signals and sources.")
        print(f"Copy {path} to the hub, and restart its agent.")


def _tell(enrolled: Enrolled, out: Path, sensing: Sensing | None) -> None:
    if len(enrolled.bundles) == 1:
        ((name, bundle),) = enrolled.bundles.items()
        then = "run `fedsense probe` in it" if sensing else "check its agent.yaml"
        print(f"Enrolled {name}. Copy {bundle} to the device, and {then}.")
    else:
        print(f"Enrolled {len(enrolled.bundles)} devices. Copy each its own folder from {out}.")
    if enrolled.skipped:
        print(f"Left {len(enrolled.skipped)} as they were: already enrolled, or revoked.")
    if sensing and sensing.hub:
        print(f"It serves {len(sensing.hub):,} stations.")
    for name, source in sensing.sources.items() if sensing else ():
        print(f"{name} comes from {', '.join(f'{key}: {value}' for key, value in source.items())}")
    if sensing and sensing.guarantees:
        for signal in sensing.signals:
            print(noise_advice.explain(signal, guarantee := sensing.guarantees[signal.name]))
        print(noise_advice.choices(guarantee.duration, guarantee.step))
    elif sensing:
        print(noise_advice.PUBLIC)
    if not enrolled.reloaded:
        print("The broker isn't running here. It will take this in when it starts or reloads.")
