"""Airflow's API server with its simple auth manager."""

import json
import secrets
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx

from trinity_ops.base.processes.children import LOOPBACK, free_ports, running


@contextmanager
def api_server(folder, store, environment=None):
    """Airflow's API server alone, with the pages on `store`."""
    (port,), password = free_ports(1), secrets.token_hex(12)
    url = f"http://{LOOPBACK}:{port}"
    (folder / "site.yaml").write_text(f"store: {store}")
    (folder / "simple_auth_manager_passwords.json.generated").write_text(json.dumps({"admin": password}))
    variables = (environment or {}) | {
        "TMPDIR": str(folder),
        "TRINITY_OPS_SITE": str(folder / "site.yaml"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AIRFLOW_HOME": str(folder),
        "AIRFLOW_CONN_AWS_DEFAULT": json.dumps({"conn_type": "aws"}),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__API__HOST": LOOPBACK,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
    }

    def answers():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/api/v2/version", trust_env=False).is_success

    with running("The migration", ["airflow", "db", "migrate"], folder / "migrate.log", variables) as migration:
        assert migration.process.wait() == 0, migration.log.read_text()
    with running("The API server", ["airflow", "api-server"], folder / "api-server.log", variables) as server:
        server.wait_until(answers, 180)
        yield SimpleNamespace(
            url=url, user="admin", password=password, store=store, tmpdir=folder, process=server.process
        )
