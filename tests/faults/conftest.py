"""One deployment for all of these tests: PostgreSQL, Airflow, a Ray head with no GPU, a worker with two, and S3."""

import secrets
import shutil

import pytest

from tests.support.apis import AirflowApi, DagRun, RayApi
from tests.support.command import ROOT, eventually
from tests.support.deployment import deployed
from tests.support.seaweed import Seaweed


def prepare(deployment):
    shutil.copy(ROOT / "tests/support/light_job/light_dags.py", deployment.folder / "opt/airflow/dags")
    with (deployment.folder / "deploy/site.yaml").open("a") as site:
        site.write("retry_delay_seconds: 1\n")
        site.write("digest: {notifier: airflow.providers.smtp.notifications.smtp.SmtpNotifier, arguments: ")
        site.write(
            "{to: team@example.org, from_email: ops@example.org, subject: Night, html_content: '{{ digest | e }}'}}\n"
        )
    for node in ("ray-head", "ray-worker"):
        deployment.services[node]["environment"]["JUDGE_API_KEY"] = deployment.secrets.setdefault(
            "JUDGE", secrets.token_hex()
        )


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("deployment"), prepare) as deployment:
        yield deployment
        calls = deployment.folder / "outside_calls.txt"
        assert not calls.exists(), calls.read_text()


@pytest.fixture(scope="session")
def airflow(deployment):
    return AirflowApi(f"http://127.0.0.1:{deployment.ports[8080]}", "admin", deployment.secrets["ADMIN_PASSWORD"])


@pytest.fixture(scope="session")
def ray(deployment):
    return RayApi(f"http://127.0.0.1:{deployment.ports[8265]}", deployment.secrets["RAY_AUTH_TOKEN"])


@pytest.fixture(scope="session")
def s3(deployment):
    return Seaweed(
        f"http://127.0.0.1:{deployment.ports[8333]}", deployment.secrets["STORE_SECRET"], "trinity-ops", "trinity-ops"
    )


@pytest.fixture
def trigger(airflow):
    runs = []

    def start(dag, **conf):
        eventually(lambda: airflow.http.get(f"/api/v2/dags/{dag}").is_success, 120)
        run = f"run_{secrets.token_hex(4)}"
        airflow.send("POST", f"/dags/{dag}/dagRuns", dag_run_id=run, logical_date=None, conf=conf)
        runs.append(DagRun(airflow, dag, run))
        return runs[-1]

    yield start
    for run in runs:  # so that one failed test does not hold the GPUs through the rest
        if run.get()["state"] in ("queued", "running"):
            airflow.send("PATCH", run.path, state="failed")
