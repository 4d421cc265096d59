"""An OpenAI-compatible endpoint whose replies and faults a test scripts."""

import json
import secrets
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.loopback_server import QuietHandler, loopback_server
from trinity_ops.stages.serve import guard, restarts


class Handler(QuietHandler):
    def do_GET(self):
        if self.path == "/metrics":
            self._send(200, f'vllm:num_requests_waiting{{engine="0"}} {len(self.server.queue)}.0\n')
        else:
            self._send(200, {"data": [{"id": self.server.name}]})

    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        status, body = 200, {}
        prompt_tokens = sum(len(message["content"].split()) for message in request.get("messages", []))
        if server.name and request.get("model", server.name) != server.name:
            status, body = 404, {"error": {"message": "no such model"}}
        elif self.path == "/v1/chat/completions":
            server.chats.append(request)
            reply = server.reply(request, server)
            if isinstance(reply, int):
                status, body = (
                    reply,
                    {"error": {"message": "scripted failure" if reply != 400 else "past the context length"}},
                )
            elif isinstance(reply, tuple):
                status, body = reply
            else:
                message = {"role": "assistant"} | (reply if isinstance(reply, dict) else {"content": reply})
                choice = {"index": 0, "finish_reason": message.pop("finish_reason", "stop"), "message": message}
                body = {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 3}}
        elif self.path == "/collective_rpc" and server.swaps_take:
            server.swaps += 1
            server.loaded = Path(request["kwargs"]["weights_path"]).name
        elif self.path == "/tokenize":
            status, body = (200, {"count": prompt_tokens}) if server.tokenizes else (404, {"error": "not found"})
        elif self.path == "/v1/completions":
            body = {"choices": [{"logprobs": {"token_logprobs": [None, -sum(server.loaded.encode()), -1.0]}}]}
            body["usage"] = {"completion_tokens": request["max_tokens"]}
            body["model"] = request["model"]
            time.sleep(server.completion_seconds)
        self._send(status, body)

    def _send(self, status, body):
        data = (body if self.path == "/metrics" else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        with suppress(ConnectionError):  # the client may have given up
            self.end_headers()
            self.wfile.write(data)


@contextmanager
def scripted_server(reply, swaps_take=True, tokenizes=True):
    """`reply(request, server)` gives the text, a message with any finish_reason, a status, or a status and a body."""
    with loopback_server(Handler) as server:
        server.reply, server.swaps_take, server.chats, server.loaded = reply, swaps_take, [], "start"
        server.base_url, server.completion_seconds, server.tokenizes = f"{server.url}/v1", 0, tokenizes
        server.name, server.swaps, server.queue = None, 0, []
        yield server


@contextmanager
def scripted_replica(reply):
    """A scripted server that passes for one of `serve`'s. A new `name` is a restart, and closing `beacon` its end."""
    name = f"trinity-{secrets.token_hex(6)}"
    with scripted_server(reply) as server, guard.secret_folder(name), restarts.announce(name) as beacon:
        guard.new_secret(name)
        server.name, server.beacon = name, beacon
        yield server
