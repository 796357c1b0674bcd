"""An OpenAI-compatible endpoint on loopback, whose replies a test scripts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from studyhall.inference.clients.openai import PROBE_PROMPT


def build_completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content} | message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 20}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_result(self.server.get_script(self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body.get("messages") == [{"role": "user", "content": PROBE_PROMPT}]:
            self.server.probe_requests.append(body)
            self.send_result(self.server.probe_script(body))
        else:
            self.server.requests.append(body)
            self.server.headers.append(self.headers)
            self.send_result(self.server.script(body))

    def send_result(self, result):
        status, payload = result if isinstance(result, tuple) else (200, result)
        data = json.dumps(build_completion(payload) if isinstance(result, str) else payload).encode()
        if is_stream := isinstance(result, list):
            data = "".join(f"data: {json.dumps(event)}\n\n" for event in result).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "text/event-stream" if is_stream else "application/json",
            "Content-Length": len(data),
            "retry-after-ms": 1,
            "Location": "/moved",
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    """`script(body)` returns the reply's text, a whole completion, a list of streamed events, or (status, payload).

    `probe_script(body)` answers the preflight completion, and `get_script(path)` a GET request.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers, self.script = [], [], lambda body: "ok"
        self.probe_requests, self.probe_script = [], lambda body: "OK"
        self.get_script = lambda path: (404, {})
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""

    def get_overrides(self, role):
        return [f"{role}.model=mock", f"{role}.url={self.url}", f"{role}.retries=2"]
