"""The connection to the service, against a server that says exactly what it is told to."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from jaxwatch_clients.service import Connection, Unreachable

ANSWER = b"HTTP/1.1 200 OK\r\nserver: test\r\ncontent-length: 12\r\n\r\n" + b'{"job": 123}'


def exchange(answer):
    """Sends one request to a server that gives this answer. Returns what the server got, and what the caller got."""

    def serve():
        with listener.accept()[0] as client:
            asked = client.recv(9999)
            client.sendall(answer)
        return asked

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        asked = pool.submit(serve)
        with closing(Connection(f"http://127.0.0.1:{listener.getsockname()[1]}", "token")) as connection:
            content = connection.request("GET", "/jobs", state=None, limit=3).content
    return asked.result(), content


def test_an_answer_cut_anywhere_is_an_outage():
    for length in range(len(ANSWER)):
        with pytest.raises(Unreachable):
            exchange(ANSWER[:length])


def test_whole_answers_arrive_even_if_empty():
    asked, content = exchange(ANSWER)
    assert asked.startswith(b"GET /api/v1/jobs?limit=3 ")
    assert content == b'{"job": 123}'
    assert exchange(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")[1] == b""
