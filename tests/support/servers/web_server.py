"""A server on loopback that gives fixed answers and notes each request."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebServer:
    """Answers each path at `url` as `answers` says, or with 404, and keeps the `requests` that it got."""

    def __init__(self):
        self.answers = {}  # by path: a body, or a status with headers
        self.requests = []  # each as its method, path and headers
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.port = self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def paths(self):
        return [path for _, path, _ in self.requests]

    def redirect(self, path, target):
        self.answers[path] = (302, {"Location": target})

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def _handler(web):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                web.requests.append((self.command, self.path, dict(self.headers)))
                answer = web.answers.get(self.path, (404, {}))
                status, headers, body = (200, {}, answer) if isinstance(answer, bytes) else (*answer, b"")
                if body and (byte_range := self.headers.get("Range")):
                    first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
                    headers = {"Content-Range": f"bytes {first}-{last}/{len(body)}"}
                    status, body = 206, body[first : last + 1]
                self.send_response(status)
                for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.write(b"" if self.command == "HEAD" else body)

            do_HEAD = do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        return Handler
