"""An HTTP proxy in front of a server of ours, through which a test drops replies or refuses requests."""

import http.client
from contextlib import contextmanager

from tests.support.loopback_server import QuietHandler, loopback_server


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fate = self.server.fate(self.command, self.path)
        self.close_connection = True
        if fate == "refuse":
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        reply = upstream.getresponse()
        data = reply.read()
        self.server.forwarded.append((self.command, self.path))
        if fate != "lose the reply":
            self.send_response(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "content-length"):
                    self.send_header(name, value)
            self.send_header("Content-Length", reply.getheader("Content-Length", str(len(data))))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fate == "cut the reply" else data)

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = forward


@contextmanager
def proxy_to(port):
    """Set `fate(method, path)` on it to give "refuse", "lose the reply" or "cut the reply"."""
    with loopback_server(Handler) as server:
        server.upstream, server.fate, server.forwarded = port, lambda *_: None, []
        yield server
