"""A relay on loopback to a server of the test's own, which can be made slow, flaky or absent."""

import random
import re
import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

CONDITIONS = ("slow", "flaky", "absent")


class Link:
    """Relays connections from `address` to a port. Set `condition` to any of CONDITIONS, or to None for a good link."""

    def __init__(self, port, seed):
        self.condition = None
        self.requests = []  # the path of each HTTP request
        self.acknowledged = []  # those that were answered with a success, whether or not the answer arrived
        self._target, self._random = ("127.0.0.1", port), random.Random(seed)
        relay = self._relay

        class Handler(BaseRequestHandler):
            def handle(self):
                with suppress(OSError):
                    relay(self.request)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.address = f"127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _relay(self, client):
        with socket.create_connection(self._target) as server:
            peer_of, path = {client: server, server: client}, None
            for end in peer_of:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select(list(peer_of), [], [])[0][0]).recv(1 << 16):
                if self.condition == "absent":
                    return
                if source is client and (request := re.match(rb"(?:GET|POST) (\S+)", data)):
                    self.requests.append(path := request[1].decode())
                elif source is server and data.startswith(b"HTTP/1.1 2"):
                    self.acknowledged.append(path)
                if self.condition == "flaky" and self._random.random() < 0.4:
                    peer_of[source].sendall(data[: self._random.randrange(len(data))])
                    return
                if self.condition == "slow":
                    time.sleep(self._random.random())
                peer_of[source].sendall(data)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
