"""An audit hook that refuses, and records, any call that leaves this machine but for the hub."""

import os
import socket
import sys

LOCAL = {None, "", "localhost", "::1", "::", "0.0.0.0", socket.gethostname()}
looked_up_hub = False


def audit(event, arguments):
    global looked_up_hub
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host, port = arguments[0], None
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host, port = arguments[1][:2]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host in LOCAL or host.removeprefix("::ffff:").startswith("127."):
        return
    if host.endswith(("huggingface.co", ".hf.co")):
        looked_up_hub = True
    elif not (looked_up_hub and port == 443):
        with open(os.environ["NETWORK_AUDIT_FILE"], "a") as record:  # noqa: PTH123
            record.write(f"{event} {host} {port} from {sys.argv[:3]}\n")
        raise OSError(f"the tests allow no call to {host}")
