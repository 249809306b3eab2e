"""A target for notifications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.waiting import until, wait_for


class Webhook(ThreadingHTTPServer):
    """Takes what Apprise posts. While `status` is None, it takes a request and never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status = 200
        self.attempts = 0
        self.messages = []
        self.released = threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"json://user:hunter2@{self.address}/s3cret-path?rto=100"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def saying(self, words):
        return [each for each in self.messages if words in f"{each['title']}\n{each['message']}"]

    def wait(self, words):
        return wait_for(lambda: self.saying(words), lambda: f"{words!r} in {self.messages}")[0]

    async def until(self, words):
        return (await until(lambda: self.saying(words), lambda: f"{words!r}: {self.messages}"))[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, status = self.server, self.server.status
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.attempts += 1
        if status is None:
            hook.released.wait()
            status = 200
        if status == 200:
            hook.messages.append(message)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass
