"""Letting devices in and shutting them out."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from aggregator.deployment import broker, bundles
from aggregator.deployment.certificates import CertificateAuthority
from aggregator.deployment.layout import Layout
from aggregator.deployment.ledger import EnrolledDevice, Enrolments, held
from aggregator.deployment.replacement import Predecessor
from aggregator.roster import Enrolment
from fedsense.config import hub_stations
from fedsense.config.hub_stations import HubStation
from fedsense.errors import InputError, ProtocolError
from fedsense.privacy.identity import Issuer
from fedsense.privacy.randomness import Randomness
from fedsense.protocol import topics
from fedsense.readings.stations import Station
from fedsense.storage.files import SECRET, write_bytes


class Enrolled(NamedTuple):
    bundles: dict[str, Path]
    skipped: list[str]
    """Those already enrolled, or revoked."""
    sensors: int
    """How many sensor nodes the deployment now has."""
    reloaded: bool


def enrol(
    layout: Layout,
    stations: Sequence[Station],
    sensing: bundles.Sensing | None,
    out: Path,
    *,
    by_name: bool,
    like: Predecessor | None = None,
) -> Enrolled:
    """Make a device of each new station. A revoked one comes back only `by_name`.

    A device that is `like` another has that one's settings, in place of `sensing`.
    """
    for station in stations:
        _check_name(station.sensor)
    with held(layout) as ledger:
        known = ledger.active if by_name else ledger.devices
        skipped = [station.sensor for station in stations if station.sensor in known]
        if by_name and skipped:
            raise InputError(
                f"{skipped[0]!r} is already enrolled, as {known[skipped[0]].bundle}. "
                "To replace its keys, run `fedsense rotate`. To replace the device, revoke it first"
            )
        new = {
            station.sensor: (like.files, like.ownership)
            if like
            else (bundles.settings(station, sensing, ledger), _claims(station, sensing))
            for station in stations
            if station.sensor not in known
        }
        _check_unowned(ledger, None, *(ownership for _, ownership in new.values()))
        ca, issuer, rng = authority(layout), Issuer.load(layout.issuer), Randomness()
        out.mkdir(0o700, parents=True, exist_ok=True)
        taken = {path.name.lower() for path in out.iterdir()}
        made = {}
        for name, (files, ownership) in new.items():
            made[name] = folder = out / bundles.folder_name(name, taken)
            taken.add(folder.name.lower())
            username = new_username(name)
            issued = ca.issue_client(username)
            keys = bundles.keys(ca.trusted, issued, issuer.issue(name, rng))
            bundles.write(folder, {file: text.encode() for file, text in files.items()} | keys)
            ledger.devices[name] = EnrolledDevice(
                username, issued.serial, str(folder), ownership, files
            )
        reloaded = publish(layout, ledger, ca)
        sensors = sum(bool(device.enrolment.stations) for device in ledger.active.values())
        return Enrolled(made, skipped, sensors, reloaded)


def restation(layout: Layout, name: str, listed: Sequence[HubStation]) -> Path | None:
    """Give the hub `name` other stations, and return their file. None if it is no enrolled hub."""
    with held(layout) as ledger:
        device = ledger.active.get(name)
        served = device.enrolment.stations if device else {}
        if device is None or all(s.sensor == name for each in served.values() for s in each):
            return None
        stations = tuple(each.station for each in listed)
        device.enrolment = replace(device.enrolment, stations=dict.fromkeys(served, stations))
        _check_unowned(ledger, name, device.enrolment)
        Path(device.bundle).mkdir(0o700, parents=True, exist_ok=True)
        path = Path(device.bundle) / bundles.HUB_STATIONS
        write_bytes(path, table := hub_stations.as_csv(listed), SECRET)
        device.files = device.files | {path.name: table.decode()}
        publish(layout, ledger, authority(layout))
        return path


def revoke(layout: Layout, name: str) -> bool:
    """Shut `name` out, and say whether a running broker was told. It is safe to repeat."""
    with held(layout) as ledger:
        if not (device := find(ledger, name)).enrolment.revoked:
            device.enrolment = replace(device.enrolment, revoked=True)
            ledger.revoke_certificates(device)
        return publish(layout, ledger, authority(layout))


def find(ledger: Enrolments, name: str) -> EnrolledDevice:
    if name not in ledger.devices:
        alike = get_close_matches(name, ledger.devices, 1)
        hint = f" Did you mean {alike[0]!r}?" if alike else ""
        raise InputError(f"no device is enrolled as {name!r}.{hint}")
    return ledger.devices[name]


def publish(layout: Layout, ledger: Enrolments, ca: CertificateAuthority) -> bool:
    """Save the ledger and all that derives from it, and say whether a running broker was told."""
    ledger.save(layout)
    broker.write_access(layout, ledger, ca)
    roster = {name: device.enrolment for name, device in ledger.devices.items()}
    write_bytes(layout.roster, msgspec.json.encode(roster), SECRET)
    return broker.reload(layout)


def authority(layout: Layout) -> CertificateAuthority:
    try:
        former = None
        if layout.former_ca.exists():
            former = CertificateAuthority(both := layout.former_ca.read_bytes(), both)
        own = layout.ca_certificate.read_bytes(), layout.ca_key.read_bytes()
        return CertificateAuthority(*own, former)
    except ValueError as error:
        raise InputError(f"{layout.ca_certificate} or {layout.ca_key} is damaged") from error


def _claims(device: Station, sensing: bundles.Sensing | None) -> Enrolment:
    return Enrolment({s.name: sensing.stations(device) for s in sensing.signals} if sensing else {})


def _check_unowned(ledger: Enrolments, name: str | None, *ownership: Enrolment) -> None:
    """No device but `name` may have been enrolled for any of the sensors in `ownership`."""
    owners = {
        (signal, station.sensor): other
        for other, device in ledger.active.items()
        if other != name
        for signal, stations in device.enrolment.stations.items()
        for station in stations
    }
    for signal, stations in (item for owned in ownership for item in owned.stations.items()):
        for station in stations:
            if owner := owners.get((signal, station.sensor)):
                raise InputError(
                    f"the {signal} of {station.sensor!r} already comes from the device {owner!r}. "
                    "Leave that station out, or take it from that device first"
                )


def _check_name(name: str) -> None:
    with suppress(ProtocolError, UnicodeError):
        if topics.sender(topics.up(name, 0)) == name == name.strip():
            return
    raise InputError(
        f"{name[:140]!r} can't name a device, which takes 1 to 128 printable characters "
        "with no space at either end"
    )


def new_username(device: str) -> str:
    """New each time, and enough like the device's name to be found in the broker's log."""
    readable = "-".join(re.findall("[A-Za-z0-9]+", device))[:40]
    return f"device.{readable}.{os.urandom(8).hex()}"
