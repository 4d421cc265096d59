import os
import stat
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.ports import free_ports
from trinity_ops.base.errors import OpsError
from trinity_ops.stages.serve import guard, restarts
from trinity_ops.stages.serve.serve import Server

GUARDED_SERVER = """
import sys, uvicorn
from starlette.responses import JSONResponse
from trinity_ops.stages.serve.guard import RequireSecret
reply = JSONResponse({"model": sys.argv[2].partition("=")[2], "usage": {"completion_tokens": 1}})
uvicorn.run(RequireSecret(reply), host="127.0.0.1", port=int(sys.argv[1]), lifespan="off")
"""


@contextmanager
def announced(tmp_path):
    (port,) = free_ports(1)
    server = Server(
        [sys.executable, "-c", GUARDED_SERVER, str(port)], {}, tmp_path / "log", f"http://127.0.0.1:{port}/v1"
    )
    with guard.secret_folder(server.name), restarts.announce(server.name):
        try:
            yield server
        finally:
            server.stop()


@pytest.mark.lengthy
def test_each_start_has_a_new_secret_that_its_user_finds_by_the_first_name(tmp_path):
    with announced(tmp_path) as server:
        name, url = server.name, f"{server.base_url}/load_lora_adapter"
        server.start()
        old = guard.secret_headers(server.base_url, name)
        assert [httpx.post(url, headers=each).status_code for each in (old, {})] == [200, 403]
        server.stop()
        server.name = f"{name}-1"
        server.start()
        new = guard.secret_headers(server.base_url, name)
        assert [httpx.post(url, headers=each).status_code for each in (new, old)] == [200, 403]


def test_the_secret_is_private_stays_on_this_machine_and_goes_with_the_server(tmp_path):
    with announced(tmp_path) as server:
        guard.new_secret(server.name)
        folder = f"/tmp/{server.name}"
        assert stat.S_IMODE(os.lstat(folder).st_mode) == 0o700
        assert guard.secret_headers(server.base_url, server.name)
        assert guard.secret_headers("http://elsewhere.invalid/v1", server.name) == {}
    assert not os.path.lexists(folder)


def test_the_wait_for_a_server_that_never_comes_back_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(restarts, "START_SECONDS", 0)
    with announced(tmp_path) as server, pytest.raises(OpsError, match="hangs"):
        restarts.current_name(server.base_url, server.name)
