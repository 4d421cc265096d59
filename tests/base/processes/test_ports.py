import socket
from contextlib import ExitStack

import pytest

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.children import LOOPBACK
from trinity_ops.base.processes.ports import reserved_port


def any_free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def test_the_kernel_gives_a_reserved_port_to_nobody_else():
    with ExitStack() as held:
        reserved = {held.enter_context(reserved_port()) for _ in range(100)}
        assert len(reserved) == 100
        assert not reserved & {any_free_port() for _ in range(5000)}


def test_a_server_listens_on_its_reserved_port_which_is_then_refused():
    with reserved_port() as port, socket.create_server((LOOPBACK, port)) as server:
        with socket.create_connection((LOOPBACK, port)):
            server.accept()[0].close()
        with pytest.raises(OpsError, match=f"Cannot listen on port {port}"), reserved_port(port):
            pass
