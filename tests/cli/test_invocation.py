import json
import os
import subprocess
import sys

import pytest

from tests.support.command import trinity_ops
from tests.support.nights import finished_run, run_id
from trinity_ops.cluster.answers import SENDER_VARIABLE, JobLog, own_version
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.live import LiveRecord

SECRET = "sk-0123456789"
CARELESS_STAGE = """
import logging, os, sys
from pathlib import Path
from trinity_ops.cli.invocation import invocation, log
secret = os.environ["JUDGE_API_KEY"]
invocation.check_version()
invocation.begin("stage", Path(sys.argv[1]), None)
log.info("ours %s", secret)
logging.getLogger("library").warning("theirs %s", secret)
if invocation.job_id:
    print("printed", secret)
invocation.answer({"notes": [f"said {secret}"], "run_dir": sys.argv[1]})
invocation.fail(f"refused {secret}", transient=False)
raise KeyError(secret)
"""


@pytest.mark.parametrize("as_job", [True, False])
def test_no_secret_is_logged_or_answered_and_a_path_stays_whole(tmp_path, as_job):
    env = os.environ | {"JUDGE_API_KEY": SECRET, "DB_PASSWORD": tmp_path.name}
    if as_job:
        env[SENDER_VARIABLE] = json.dumps({"job_id": "job", "version": own_version()})
    done = subprocess.run([sys.executable, "-c", CARELESS_STAGE, tmp_path], env=env, capture_output=True, text=True)
    kept = (tmp_path / "logs/stage.log").read_text()
    assert SECRET not in done.stdout + done.stderr + kept
    assert "ours ***" in kept and "theirs ***" in done.stderr and "KeyError: '***'" in done.stderr
    result = JobLog.parse("job", done.stdout).result if as_job else json.loads(done.stdout)
    assert result == {"notes": ["said ***"], "run_dir": str(tmp_path)}


def run_job(run_dir, *words):
    sender = {"job_id": "job", "version": own_version(), "origin": {"dag_id": "own", "run_id": "one"}}
    env = os.environ | {SENDER_VARIABLE: json.dumps(sender)}
    return trinity_ops(f"--run-dir={run_dir}", *words, env=env)


@pytest.mark.lengthy
def test_each_job_of_a_run_reports_it_live_until_it_is_published(tmp_path):
    run, store = finished_run(tmp_path, 0), FolderStore(tmp_path / "store")
    record, run.store = LiveRecord(store, "countdown", run.id), store.locate("")
    run.save()

    options = ("--profile=cpu", f"--model-path={tmp_path}", f"--store={run.store}")
    assert run_job(tmp_path / run_id(1), "configure", "countdown", *options).returncode == 1
    status = LiveRecord(store, "countdown", run_id(1)).status()
    assert (status.stage, status.state) == ("configure", "failed") and str(tmp_path) in status.said

    assert run_job(run.path, "merge", run.path).returncode == 1
    status = record.status()
    assert (status.stage, status.state, status.dag_id) == ("merge", "failed", "own")
    assert status.said and status.said in record.logs()["merge.log"]

    assert run_job(run.path, "publish", run.path).returncode == 0
    assert store.list(record.key()) == {}
