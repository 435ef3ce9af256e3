"""A web server on loopback that stands in for a notification service and for a heartbeat's service."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-T0KEN"


class Receiver:
    """Keeps what it is sent. It answers with `status`, but not before `answering` is set."""

    def __init__(self):
        self.messages, self.heartbeats = [], []
        self.status, self.answering = 200, threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.answer(
                    receiver.messages, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                )

            def do_GET(self):
                self.answer(receiver.heartbeats, self.path)

            def answer(self, kept, content):
                if (status := receiver.status) == 200:
                    kept.append(content)
                receiver.answering.wait()
                # A careless service repeats the secret in its error.
                reply = json.dumps({"error": self.path}).encode()
                with suppress(OSError):
                    self.send_response(status, self.path)
                    self.send_header("Content-Length", str(len(reply)))
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()
                    self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url, self.heartbeat_url = f"json://{self.address}/{SECRET}", f"http://{self.address}/{SECRET}"

    def saying(self, words):
        return [each for each in self.messages if words in f"{each['title']}\n{each['message']}"]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
