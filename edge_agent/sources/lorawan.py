"""Uplinks that ChirpStack 4 or The Things Stack 3 has decoded and published over MQTT."""

from functools import partial
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from edge_agent.sources import mqtt
from edge_agent.sources.feed import Feed
from edge_agent.sources.messages import SourceMessage, decode, look_up
from edge_agent.sources.source import SourceError
from fedsense.config.source_settings import LorawanSettings


class _Layout(NamedTuple):
    """Where a network server's uplink has each part."""

    eui: str
    name: str
    time: str
    payload: str
    raw_payload: str


_LAYOUTS = {
    "chirpstack": _Layout("deviceInfo.devEui", "deviceInfo.deviceName", "time", "object", "data"),
    "things-stack": _Layout(
        "end_device_ids.dev_eui",
        "end_device_ids.device_id",
        "received_at",
        "uplink_message.decoded_payload",
        "uplink_message.frm_payload",
    ),
}


def feed(settings: LorawanSettings) -> Feed:
    return mqtt.feed(settings, partial(_uplink, _LAYOUTS[settings.type]))


def _uplink(layout: _Layout, sent: MQTTMessage) -> SourceMessage | SourceError:
    """The uplink, with the decoded payload's keys and the device's names at its top."""
    message = next(decode(sent.payload, "json"), None)
    uplink = message.content if isinstance(message, SourceMessage) else None
    eui, name, time, payload, raw_payload = (look_up(uplink, key) for key in layout)
    if not isinstance(uplink, dict) or (eui is None and name is None):
        return SourceError("skipped a message that is not this server's JSON. Check `type`")
    names = {"dev_eui": str(eui).lower(), "device_id": name}
    if isinstance(payload, dict):
        return SourceMessage(uplink | payload | names, time)
    if not raw_payload:  # a join, a status or an uplink of MAC commands
        return SourceMessage(names)
    cause = "its uplinks are not decoded. Give the device a codec on the network server"
    return SourceMessage(names, fault=SourceError(cause))
