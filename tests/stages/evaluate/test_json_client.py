"""The client that carries every episode's requests, against servers and a proxy on this machine."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from openai.types.chat import ChatCompletionMessage

from tests.support.loopback_server import QuietHandler, loopback_server
from tests.support.ports import free_ports
from trinity_ops.stages.evaluate import json_client
from trinity_ops.stages.evaluate.json_client import JsonClient, retrying_transient_errors

FINE = (200, {}, b'{"fine": true}')


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.client_address, self.path, self.headers, self.body))
        if (answer := self.server.answer()) is None:
            self.close_connection = True
            return
        status, headers, data = answer
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def answering(*answers):
    """Each answer is a status, headers and a body, or None to drop the connection. All later ones are fine."""
    left = iter(answers)
    with loopback_server(Handler) as server:
        server.seen, server.answer = [], lambda: next(left, FINE)
        yield server


def post(url, body=None):
    return retrying_transient_errors(JsonClient(url).post)(url, body or {}, 10)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seconds := []).append)
    return seconds


@pytest.mark.lengthy
def test_256_threads_ask_at_once_and_keep_their_connections():
    everyone = threading.Barrier(256, timeout=20)

    def when_all_have_asked():
        everyone.wait()
        return FINE

    with answering() as server, ThreadPoolExecutor(256) as pool:
        server.answer, client = when_all_have_asked, JsonClient(server.url)
        for _ in range(2):
            assert list(pool.map(lambda _: client.post(server.url, {}, 30), range(256))) == [{"fine": True}] * 256
    assert len({address for address, *_ in server.seen}) == 256


def test_transient_failures_are_tried_again_after_the_time_that_the_server_asks_for(waits):
    with answering(None, (503, {"Retry-After": "7"}, b""), (429, {"Retry-After": "86400"}, b"")) as server:
        assert post(server.url) == {"fine": True}
    assert 0.5 <= waits[0] <= 0.75 and waits[1:] == [7, 120]


@pytest.mark.parametrize(
    ("status", "data", "kind", "cause", "tries"),
    [
        (401, b'{"error": {"message": "Wrong key"}}', openai.AuthenticationError, "401 - Wrong key", 1),
        (502, b"<h1>Bad gateway \xff</h1>", openai.InternalServerError, "502 - <h1>Bad gateway", 4),
        (413, b'{"detail": "Too long"}', openai.APIStatusError, "413 - .*Too long", 1),
    ],
)
def test_an_error_keeps_its_kind_and_its_cause(waits, status, data, kind, cause, tries):
    with answering(*[(status, {"Retry-After": "soon"}, data)] * 9) as server, pytest.raises(kind, match=cause):
        post(server.url)
    assert len(server.seen) == tries


def test_a_server_that_is_away_is_a_connection_error(waits):
    with pytest.raises(openai.APIConnectionError):
        post(f"http://127.0.0.1:{free_ports(1)[0]}")
    assert len(waits) == 3


def test_a_redirect_is_followed_and_the_key_stays_with_its_server(monkeypatch):
    monkeypatch.setenv("TRINITY_OPS_API_KEY", "sk-0123456789")
    with answering() as other, answering((307, {"Location": other.url}, b"")) as server:
        assert post(server.url, {"n": 1}) == {"fine": True}
    ((_, _, headers, _),), ((_, _, redirected, body),) = server.seen, other.seen
    assert (headers["Authorization"], redirected["Authorization"], body) == ("Bearer sk-0123456789", None, {"n": 1})


def test_a_workflow_may_send_back_the_clients_own_objects():
    with answering() as server:
        post(server.url, {"messages": [ChatCompletionMessage(role="assistant", content="é")]})
    assert server.seen[0][-1] == {"messages": [{"role": "assistant", "content": "é"}]}


@pytest.mark.parametrize(
    ("is_loopback", "no_proxy", "proxied"), [(False, "", True), (False, "127.0.0.1", False), (True, "", False)]
)
def test_the_proxy_of_the_environment_is_used_where_it_applies(monkeypatch, is_loopback, no_proxy, proxied):
    monkeypatch.setattr(json_client, "is_loopback", lambda _: is_loopback)
    with answering() as server, answering() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        monkeypatch.setenv("no_proxy", no_proxy)
        post(f"{server.url}/v1")
    assert (len(proxy.seen), len(server.seen)) == (proxied, not proxied)
    for _, path, headers, _ in proxy.seen:
        assert path == f"{server.url}/v1"
        assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
