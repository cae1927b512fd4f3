"""An OpenAI-compatible server on loopback, whose replies a test writes."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def part(text, name):
    """A fenced part of what the judge was sent."""
    found = re.search(rf"\[(\w+) {name}\]\n(.*?)\n\[\1 end\]", text, re.DOTALL)
    return found and found[2]


def label(text):
    return re.search(r"`(Score.*): N`\.\Z", text)[1]


def fair(text):
    if part(text, "answer to mark") is None:
        return "I would say so."
    return f"Compared.\n{label(text)}: {10 * (part(text, 'answer to mark') == part(text, 'reference answer'))}"


@contextmanager
def judge_server(reply=fair):
    """`reply` takes the last message, and gives the reply's text, or a status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.headers, body))
            answer = reply(body["messages"][-1]["content"])
            if isinstance(answer, str):
                answer = 200, {}, {"choices": [{"message": {"content": answer}, "finish_reason": "stop"}]}
            status, headers, content = answer
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
