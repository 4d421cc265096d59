from contextlib import ExitStack

from trinity_ops.base.processes.ports import reserved_port

_held = ExitStack()


def free_ports(count):
    """Ports that stay reserved until the tests end, so that a server can be restarted on its own."""
    return [_held.enter_context(reserved_port()) for _ in range(count)]
