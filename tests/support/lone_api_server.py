"""Airflow's real API server, with no scheduler and no Ray."""

import json
from contextlib import contextmanager, suppress

import httpx

from tests.support.apis import AirflowApi
from tests.support.ports import free_ports
from trinity_ops.base.processes.children import LOOPBACK, running
from trinity_ops.cli.embedded.workspace import airflow_environment
from trinity_ops.config.site import Site
from trinity_ops.store.folder import FolderStore


@contextmanager
def api_server(folder, bucket=None, environment=None):
    """Yield its API, which knows the shipped DAGs, and has the site's store as `store` unless that is in `bucket`."""
    home, (port,) = folder / "airflow", free_ports(1)
    url, site = f"http://{LOOPBACK}:{port}", Site(store=bucket or str(folder / "store"), run_root=str(folder / "runs"))
    env = airflow_environment(home, site, url, None) | {"AIRFLOW__API__HOST": LOOPBACK, "AIRFLOW__API__PORT": str(port)}
    env |= environment or {}
    (home / "simple_auth_manager_passwords.json.generated").write_text(json.dumps({"admin": "for-tests"}))
    for step in (["db", "migrate"], ["dags", "reserialize", "--bundle-name=dags-folder"]):
        with running("airflow", ["airflow", *step], folder / "setup.log", env) as setup:
            assert setup.process.wait() == 0, setup.log.read_text()

    def answers():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/api/v2/version").is_success

    with running("The API server", ["airflow", "api-server"], folder / "api.log", env) as server:
        server.wait_until(answers, 300)
        airflow = AirflowApi(url, "admin", "for-tests")
        airflow.process, airflow.store = server.process, FolderStore(folder / "store")
        airflow.store.check()
        yield airflow
