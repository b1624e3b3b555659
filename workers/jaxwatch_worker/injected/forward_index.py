"""Passes connections from a port of a container's own loopback to the worker's index proxy, on a unix socket.

It exits once the port is open, and leaves a child that serves until the container ends.
"""

import contextlib
import os
import socket
import sys
import threading


def copy(source: socket.socket, target: socket.socket) -> None:
    """Passes on all that one socket sends to the other, and then the end of the stream."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def forward(client: socket.socket, socket_path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect(socket_path)
        threading.Thread(target=copy, args=(client, proxy), daemon=True).start()
        copy(proxy, client)


def main(port: str, socket_path: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=1024)
    if os.fork():
        return
    os.setsid()  # out of reach of a script's `kill 0`
    devnull = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(devnull, descriptor)
    while True:
        client, _ = listener.accept()
        threading.Thread(target=forward, args=(client, socket_path), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
