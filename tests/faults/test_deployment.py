import email
import json
import socketserver
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support.apis import DagRun
from tests.support.command import ROOT, eventually
from tests.support.deployment import TOOLS, compose_config

pytestmark = pytest.mark.faults


def test_the_compose_files_are_valid_closed_and_pinned(deployment):
    for files in (["docker-compose.yaml"], ["docker-compose.yaml", "docker-compose.gpu.yaml"]):
        services = compose_config(deployment.folder / ".env", *files)
        assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
        built = [each["image"] for each in services.values() if "build" in each]
        assert len(built) == len(set(built)) == 2
        for each in services.values():
            assert each["pull_policy"] == "never" if each["image"] in built else ":" in each["image"]
        assert [name for name, each in services.items() if "healthcheck" not in each] == ["airflow-init"]
    assert services["ray-head"]["build"]["target"] == "cluster"
    assert "libibverbs1" in services["ray-head"]["build"]["args"]["SYSTEM_PACKAGES"]
    bare = [TOOLS / "deployment/bin/docker-compose", "--env-file=/dev/null", "config"]
    assert "run make .env" in subprocess.run(bare, cwd=ROOT, capture_output=True, text=True).stderr


def test_the_airflow_side_has_no_torch_and_every_dag(deployment, airflow):
    assert deployment.run("scheduler", ["python", "-c", "import torch"]).returncode == 1
    eventually(lambda: airflow.get("/dags?tags=trinity-ops")["total_entries"] == 11, 120)
    assert airflow.get("/importErrors")["total_entries"] == 0
    assert airflow.get("/pools/gpus")["include_deferred"]


def test_the_doctor_passes_it_and_names_each_fault(deployment, tmp_path):
    def doctor(env=None, **changes):
        site = yaml.safe_load((deployment.folder / "deploy/site.yaml").read_text()) | {"benchmarks_dir": None}
        (tmp_path / "site.yaml").write_text(json.dumps(site | changes))
        done = deployment.run("scheduler", ["trinity-ops", "doctor", f"--site={tmp_path}/site.yaml"], env)
        return done.returncode, [line for line in done.stdout.splitlines() if not line.startswith("ok")], done

    status, faults, done = doctor()
    assert (status, faults) == (0, []) and done.stdout.count("ok    node") == 2, done.stdout + done.stderr
    status, faults, _ = doctor(gpu_per_node=4, store="/proc/store", run_root="/proc/runs")
    subjects = ["store, from Airflow", "store, from the cluster", "run root", "GPUs"]
    assert status == 1 and [line[6:].partition(":")[0] for line in faults] == subjects
    assert "nvidia-smi shows none" in doctor(profile="gpu", gpu_per_node=2)[1][0]
    wrong = json.dumps({"conn_type": "ray", "host": f"http://127.0.0.1:{deployment.ports[8265]}", "password": "guess"})
    assert "refused the token" in doctor({"AIRFLOW_CONN_RAY_DEFAULT": wrong})[1][0]


def test_the_workers_health_check_asks_the_worker(deployment):
    check = deployment.services["ray-worker"]["healthcheck"]["test"][1:]
    deployment.stop("ray-worker")
    try:
        assert deployment.run("ray-worker", check).returncode != 0
    finally:
        deployment.start("ray-worker")


class Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def test_the_digest_tells_finished_queued_and_missed_apart_and_is_mailed(deployment, airflow, trigger, tiny_model):
    now, site_file = datetime.now(UTC), deployment.folder / "deploy/site.yaml"
    just_now, earlier = (f"{at.minute} {at.hour} * * *" for at in (now, now - timedelta(hours=3)))
    benchmarks = {
        "gsm8k": {"schedule": just_now, "options": {"model_path": "/no/model"}},
        "countdown": {"schedule": just_now, "options": {"model_path": str(tiny_model)}},
        "frozen_lake": {"schedule": earlier},
    }
    original = site_file.read_text()
    site_file.write_text(f"{original}benchmarks: {json.dumps(benchmarks)}\n")
    airflow.send("PATCH", "/pools/gpus", pool="gpus", include_deferred=True, slots=0)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Mailbox) as smtp:
        smtp.mails, smtp.daemon_threads = [], True
        threading.Thread(target=smtp.serve_forever, daemon=True).start()
        settings = {
            "host": "127.0.0.1",
            "port": smtp.server_address[1],
            "extra": '{"disable_tls": true, "disable_ssl": true}',
        }
        airflow.send("POST", "/connections", connection_id="smtp_default", conn_type="smtp", **settings)
        try:
            for name, own in benchmarks.items():
                eventually(lambda: airflow.get(f"/dags/bench_{name}")["timetable_summary"] == own["schedule"], 120)  # noqa: B023
                airflow.send("PATCH", f"/dags/bench_{name}", is_paused=False)
            due = f"scheduled__{now.replace(second=0, microsecond=0).isoformat()}"
            broken, queued = (DagRun(airflow, f"bench_{name}", due) for name in ("gsm8k", "countdown"))
            eventually(lambda: airflow.get("/dags/~/dagRuns?run_type=scheduled")["total_entries"] >= 2, 60)
            broken.finish()
            eventually(lambda: queued.states()["train"] == "scheduled", 120)
            airflow.send("PATCH", "/dags/nightly_digest", is_paused=False)
            digest = trigger("nightly_digest")
            assert digest.finish()["run"] == "success", digest.log("digest")
            airflow.send("PATCH", queued.path, state="failed")
        finally:
            for dag in ("bench_gsm8k", "bench_countdown", "bench_frozen_lake", "nightly_digest"):
                airflow.send("PATCH", f"/dags/{dag}", is_paused=True)
            airflow.send("PATCH", "/pools/gpus", pool="gpus", include_deferred=True, slots=1)
            site_file.write_text(original + "benchmarks: {countdown: {schedule: null}}\n")
            smtp.shutdown()
    lines = digest.xcom("digest", "return_value").splitlines()
    assert [line[:40] for line in lines] == [
        "countdown: queued for the training pool ",
        f"frozen_lake: missed: no run started at {now - timedelta(hours=3):%a}"[:40],
        "gsm8k: broken: configure failed: There i",
    ]
    parts = email.message_from_bytes(smtp.mails[-1]).walk()
    assert any(lines[1].encode() in (part.get_payload(decode=True) or b"") for part in parts)
