"""Registers of Modbus devices, over TCP or on an RS-485 line. Nothing is ever written to one."""

import logging
import struct
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from threading import Event

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException

from edge_agent.sources.feed import Feed
from edge_agent.sources.messages import SourceMessage
from edge_agent.sources.serial_line import open_port
from edge_agent.sources.source import SourceError
from fedsense.config.source_settings import ModbusRtuSettings, ModbusSettings, ModbusTcpSettings

Client = ModbusSerialClient | ModbusTcpClient

_LAYOUTS = {
    "int16": ">h",
    "uint16": ">H",
    "int32": ">i",
    "uint32": ">I",
    "float32": ">f",
    "float64": ">d",
}
# By exception code, from section 7 of the Modbus Application Protocol.
_REFUSALS = {
    1: "the device has no such `table`",
    2: "the device has no such `register`. Addresses count from 0, so a manual's 40001 is 0",
    10: "the gateway has no path to that `unit_id`",
    11: "the device behind the gateway does not answer",
}

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)  # its errors print whole frames


@dataclass
class _Request:
    settings: ModbusSettings
    due: float = field(default_factory=time.monotonic)
    failed: bool = False


def feed(settings: ModbusRtuSettings | ModbusTcpSettings) -> Feed:
    """One feed is the master of a line or connection, and asks on behalf of all its sensors."""
    requests: dict[str, _Request] = {}

    def produce(stop: Event) -> Iterator[SourceMessage]:
        for tap in list(bus.taps):
            if isinstance(own := tap.picker.settings, ModbusSettings):
                requests.setdefault(own.selector["request"], _Request(own))
        timeout = max(request.settings.timeout.seconds for request in requests.values())
        with closing(_connect(settings, timeout)) as client:
            yield from _poll(client, list(requests.values()), stop)

    if isinstance(settings, ModbusTcpSettings):
        bus = Feed(f"Modbus at {settings.host}:{settings.port}", produce)
    else:
        line = settings.baud, settings.parity, settings.stop_bits
        bus = Feed(str(settings.port), produce, line)
    return bus


def _connect(settings: ModbusRtuSettings | ModbusTcpSettings, timeout: float) -> Client:
    if isinstance(settings, ModbusTcpSettings):
        tcp = ModbusTcpClient(settings.host, port=settings.port, timeout=timeout, retries=0)
        if not tcp.connect():
            tcp.close()
            raise SourceError("can't connect to it. Check `host` and `port`, and that it is on")
        return tcp
    line = ModbusSerialClient(
        str(settings.port),
        baudrate=settings.baud,
        parity=settings.parity[0].upper(),
        stopbits=settings.stop_bits,
        timeout=timeout,
        retries=0,
    )
    if not line.connect():
        with open_port(settings.port, settings.baud):  # which names the cause
            raise SourceError("the port doesn't take this `parity` or `stop_bits`")
    return line


def _poll(client: Client, requests: list[_Request], stop: Event) -> Iterator[SourceMessage]:
    while not stop.wait(max(0, min(request.due for request in requests) - time.monotonic())):
        now = max(time.monotonic(), min(request.due for request in requests))
        # Those that answer go first, so that dead devices delay them by one request at most.
        request = min(requests, key=lambda r: (r.due > now, r.failed, r.due))
        settings, every = request.settings, request.settings.every.seconds
        try:
            message = SourceMessage(settings.selector | {"value": _read(client, settings, stop)})
        except SourceError as fault:
            message = SourceMessage(settings.selector, fault=fault)
        except ConnectionException as error:
            raise SourceError("lost the connection") from error
        request.failed = message.fault is not None
        request.due = now + every - (now - request.due) % every  # keeps to its beat
        yield message


def _read(client: Client, settings: ModbusSettings, stop: Event) -> float:
    layout = struct.Struct(_LAYOUTS[settings.data_type])
    count, which = layout.size // 2, f"unit {settings.unit_id}, register {settings.address}"
    is_input = settings.table == "input"
    ask = client.read_input_registers if is_input else client.read_holding_registers
    try:
        reply = ask(settings.address, count=count, device_id=settings.unit_id)
    except ConnectionException:
        raise
    except ModbusException as error:
        if isinstance(client, ModbusSerialClient):
            # A reply on a line doesn't say what it answers, so a late one must pass unheard.
            stop.wait(settings.timeout.seconds)
        raise SourceError(
            "the device gave no sound answer. Check `unit_id`, the wiring and the line's settings",
            which,
        ) from error
    if code := getattr(reply, "exception_code", 0):  # the refusal's class differs by version
        raise SourceError(_REFUSALS.get(code, f"the device refused, with exception {code}"), which)
    if len(reply.registers) != count:
        raise SourceError("the device answered with the wrong number of registers", which)
    words = reply.registers[:: 1 if settings.word_order == "big" else -1]
    (value,) = layout.unpack(struct.pack(f">{count}H", *words))
    # Seven digits are what a float32 holds, and they bring back a code such as -999.9 exactly.
    return float(f"{value:.7g}" if settings.data_type == "float32" else value)
