"""Ports for the servers that we start."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.children import LOOPBACK


def check_port_is_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise OpsError(f"Cannot listen on port {port}: {error.strerror}. Leave out the port for a free one.") from None


@contextmanager
def reserved_port(port: int | None = None) -> Iterator[int]:
    """Hold a port, or any free one, for a server that binds with SO_REUSEADDR or SO_REUSEPORT.

    A server binds only after its imports. Meanwhile the kernel would give a port that was merely free to any other
    socket.
    """
    if port:
        check_port_is_free(port)  # vLLM would share it with another vLLM
    with socket.socket() as holder:  # it never listens, so it gets no connections
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        holder.bind((LOOPBACK, port or 0))
        yield holder.getsockname()[1]
