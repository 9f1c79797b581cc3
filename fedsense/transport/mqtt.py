"""Nodes on a real broker: any number of paho clients, served by one selector.

Everything goes at QoS 0 on a clean session, because the protocol repeats what matters and a
broker's acknowledgement is not delivery.
"""

import logging
import random
import selectors
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fedsense.allocator import keep_freed_blocks
from fedsense.config.broker_settings import BrokerSettings
from fedsense.protocol.link import Node
from fedsense.timeline.clock import SYSTEM, Clock
from fedsense.transport.network import Network

log = logging.getLogger(__name__)

_KEEPALIVE = 60
_LONGEST_PAUSE = 30.0
_BRIEF = 2 * _LONGEST_PAUSE  # seconds. Two clients with one id never stay connected for longer
_USUAL_BRIEF_CONNECTIONS = 4  # in a row, as when a broker restarts or a link flickers
_DIALS_PER_POLL = 64  # fewer than a broker's backlog of unaccepted connections


class MqttNetwork(Network):
    """A scope: leaving it sends what the nodes have left to say, and then their wills."""

    def __init__(self, clock: Clock = SYSTEM) -> None:
        super().__init__(clock)
        keep_freed_blocks(2**21)
        self._connections: dict[Node, _Connection] = {}
        self._down: set[_Connection] = set()
        self._selector = selectors.DefaultSelector()
        self._lock = threading.Lock()
        self._polled_at = self._pinged_at = time.monotonic()
        self._closed = threading.Event()

    def __enter__(self) -> "MqttNetwork":
        threading.Thread(target=self._keep_alive, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for node in list(self._connections):
            self._carry_out(node)
            self.remove(node)
        self._selector.close()

    def connect(self, node: Node, broker: BrokerSettings) -> None:
        """Add `node`, and keep it connected to `broker`."""
        connection = _Connection(node, broker, self._selector, self._events.append, self._down)
        with self._lock:
            self._connections[node] = connection
            self._down.add(connection)
        node.link.in_parts = True
        self.add(node)

    def remove(self, node: Node) -> None:
        super().remove(node)
        with self._lock:
            self._connections.pop(node).close()

    def _carry_out(self, node: Node) -> None:
        if node.link.actions:
            with self._lock:
                self._connections[node].carry_out()

    def _wait(self, seconds: float) -> None:
        with self._lock:
            self._poll(min(seconds, 0.1))

    def _poll(self, seconds: float) -> None:
        now = time.monotonic()
        for connection in [c for c in self._down if c.dial_at <= now][:_DIALS_PER_POLL]:
            connection.dial()
        if now - self._pinged_at > 5:
            self._pinged_at = now
            for connection in self._connections.values():
                connection.ping()
        for key, events in self._selector.select(seconds):
            key.data.serve(events)
        self._polled_at = time.monotonic()

    def _keep_alive(self) -> None:
        """Serve the sockets while a node computes, so that a slow device keeps its connection."""
        while not self._closed.wait(1.0):
            while time.monotonic() - self._polled_at > 1.0 and not self._closed.is_set():
                idle_since = self._polled_at
                with self._lock:
                    if self._polled_at != idle_since or self._closed.is_set():
                        break
                    self._poll(0.01)
                    self._polled_at = idle_since
                time.sleep(0.001)


class _Connection:
    """One node's paho client. Its callbacks only enqueue."""

    def __init__(
        self,
        node: Node,
        broker: BrokerSettings,
        selector: selectors.BaseSelector,
        enqueue: Callable[[tuple[Node, str | None, bytes]], None],
        down: set["_Connection"],
    ) -> None:
        self.dial_at = 0.0
        self._node, self._broker, self._selector = node, broker, selector
        self._enqueue, self._down = enqueue, down
        self._failures, self._complaint, self._heard = 0, "", False
        self._connected_at, self._brief_connections = 0.0, 0
        self._client = client = Client(CallbackAPIVersion.VERSION2, node.link.client_id)
        if broker.tls is not None:
            client.tls_set_context(broker.tls.context())
        if node.link.will is not None:
            client.will_set(*node.link.will)
        client.on_socket_open = self._on_socket_open
        client.on_socket_close = self._on_socket_close
        client.on_connect = self._on_connect
        client.on_message = self._on_message

    def dial(self) -> None:
        try:
            self._client.connect(self._broker.host, self._broker.port, _KEEPALIVE)
        except ssl.SSLCertVerificationError as error:
            self._failed(
                f"its certificate fails against `tls.ca` ({error.verify_message}). "
                "Check the host name, this machine's date, and that the bundle is this deployment's"
            )
        except OSError as error:
            self._brief_connections = 0  # the fault is the link's or the broker's
            self._failed(f"it is unreachable ({error}). Check its address and that it is running")

    def carry_out(self) -> None:
        actions, self._node.link.actions = self._node.link.actions, []
        if len(actions) > 1:
            self._cork(True)
        for action, topic, payload in actions:
            if not self._node.link.connected:
                break
            if action == "publish":
                self._client.publish(topic, payload)
            else:
                self._client.subscribe(topic)
        if len(actions) > 1:
            self._cork(False)
        self._watch()

    def _cork(self, corked: bool) -> None:
        """paho writes each message by itself. Linux can join them, and wake the broker once."""
        if sys.platform == "linux" and isinstance(sock := self._client.socket(), socket.socket):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)

    def serve(self, events: int) -> None:
        if events & selectors.EVENT_WRITE:
            self._client.loop_write()
        if events & selectors.EVENT_READ:
            for _ in range(1000):  # paho reads one packet a call
                self._heard = False
                self._client.loop_read()
                if not self._heard:
                    break
            # TLS may hold decrypted bytes that the selector can't see.
            while isinstance(sock := self._client.socket(), ssl.SSLSocket) and sock.pending():
                self._client.loop_read()
        self._watch()

    def ping(self) -> None:
        self._client.loop_misc()
        self._watch()

    def close(self) -> None:
        """Drop the socket without a DISCONNECT, so that the broker sends the will."""
        self._down.discard(self)
        self._client.on_socket_close = None
        if (sock := self._client.socket()) is not None:
            self._selector.unregister(sock)
            sock.close()

    def _watch(self) -> None:
        if (sock := self._client.socket()) is not None:
            writing = selectors.EVENT_WRITE if self._client.want_write() else 0
            self._selector.modify(sock, selectors.EVENT_READ | writing, self)

    def _failed(self, complaint: str) -> None:
        if complaint != self._complaint:
            broker = f"{self._broker.host}:{self._broker.port}"
            log.warning("No connection to the broker at %s: %s. Retrying.", broker, complaint)
        self._complaint = complaint
        self._failures += 1
        pause = min(0.25 * 2 ** min(self._failures - 1, 10), _LONGEST_PAUSE)
        self.dial_at = time.monotonic() + pause * random.uniform(0.5, 1.0)
        self._down.add(self)

    def _on_socket_open(self, _client: Client, _data: Any, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(sock, selectors.EVENT_READ, self)
        self._down.discard(self)

    def _on_socket_close(self, _client: Client, _data: Any, sock: Any) -> None:
        self._selector.unregister(sock)
        was_connected, self._node.link.connected = self._node.link.connected, False
        if not was_connected:
            self._failed(
                "it turned this client away. The certificate may be revoked, expired or another "
                "deployment's, or the port may expect TLS"
            )
            return
        brief = time.monotonic() - self._connected_at < _BRIEF
        self._brief_connections = self._brief_connections + 1 if brief else 0
        if self._brief_connections <= _USUAL_BRIEF_CONNECTIONS:
            self._failed("the connection was lost")
            return
        self._failures = self._brief_connections - _USUAL_BRIEF_CONNECTIONS
        self._failed(
            "each connection ends soon after it is made. Unless the link is bad, another program "
            f"is connecting as {self._node.link.client_id!r}: find it, and stop one of the two"
        )

    def _on_connect(
        self, client: Client, _data: Any, _flags: Any, code: ReasonCode, _: Any
    ) -> None:
        if code.is_failure:
            return
        log.info("Connected to the broker at %s:%s.", self._broker.host, self._broker.port)
        self._failures, self._complaint, self._connected_at = 0, "", time.monotonic()
        self._node.link.connected = True
        client.subscribe([(topic, 0) for topic in tuple(self._node.link.subscriptions)])
        self._enqueue((self._node, None, b""))

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._heard = True
        self._enqueue((self._node, message.topic, bytes(message.payload)))
