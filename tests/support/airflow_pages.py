"""The pages inside Airflow's real API server, with a store in S3. No scheduler runs, so a DAG run stays queued."""

import json
import secrets
import shutil
import sys
from contextlib import contextmanager, suppress

import httpx

from tests.support.apis import AirflowApi
from tests.support.command import PYTHONPATH
from tests.support.ports import free_ports
from tests.support.proxy import proxy_to
from trinity_ops import shipped
from trinity_ops.base.files import write_atomically
from trinity_ops.base.processes.children import LOOPBACK, running
from trinity_ops.store.backends import open_store

SHIPPED_DAGS = ("bench_countdown", "bench_gsm8k", "eval_checkpoint", "nightly_digest", "bisect_commits")


class AirflowPages:
    """Its users are `admin`, and three who have rights only on `bench_countdown`: see `fab_server.RIGHTS`."""

    def __init__(self, folder, seaweed, proxy):
        self.folder, self.proxy, self._seaweed = folder, proxy, seaweed
        self.port, self.password = free_ports(1)[0], secrets.token_hex(12)
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.child, self._apis = None, {}
        self.new_store()

    def new_store(self, *, through_proxy=False):
        """Point the pages at an empty store, and return it. Through `self.proxy`, a test can make their reads fail."""
        self.store_url = f"s3://{self._seaweed.bucket}/pages-{secrets.token_hex(4)}"
        self.store = open_store(self.store_url, self._seaweed.client)
        self.proxy.fate = lambda *_: None
        site = {"store": self.store_url, "aws_conn_id": "aws_proxied" if through_proxy else "aws_default"}
        write_atomically(self.folder / "site.yaml", json.dumps(site))
        return self.store

    def api(self, user="admin"):
        """Return a client of the REST API and the pages, with that user's token."""
        if user not in self._apis:
            self._apis[user] = AirflowApi(self.url, user, self.password)
        return self._apis[user]

    def cookie(self, user):
        token = self.api(user).http.headers["Authorization"].removeprefix("Bearer ")
        return {"name": "_token", "value": token, "url": self.url, "httpOnly": True, "sameSite": "Lax"}

    def environment(self):
        def connection(endpoint):
            extra = {"endpoint_url": endpoint, "region_name": "us-east-1"}
            keys = {"login": self._seaweed.user, "password": self._seaweed.secret}
            return json.dumps({"conn_type": "aws", "extra": extra} | keys)

        return {
            "PYTHONPATH": PYTHONPATH,
            "TMPDIR": str(self.folder),
            "TESTS_PASSWORD": self.password,
            shipped.SITE_VARIABLE: str(self.folder / "site.yaml"),
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW_CONN_AWS_DEFAULT": connection(self._seaweed.url),
            "AIRFLOW_CONN_AWS_PROXIED": connection(self.proxy.url),
            "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
            "AIRFLOW__API__HOST": LOOPBACK,
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        }

    def is_up(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/api/v2/version", trust_env=False).is_success
        return False


@contextmanager
def airflow_with_pages(folder, seaweed):
    (folder / "dags").mkdir()
    for name in SHIPPED_DAGS:
        shutil.copy(shipped.DAGS / f"{name}.py", folder / "dags")
    with proxy_to(int(seaweed.url.rpartition(":")[2])) as proxy:
        pages = AirflowPages(folder, seaweed, proxy)
        command = [sys.executable, "-m", "tests.support.fab_server"]
        with running("Airflow's API server", command, folder / "server.log", pages.environment()) as pages.child:
            pages.child.wait_until(pages.is_up, 300)
            yield pages
