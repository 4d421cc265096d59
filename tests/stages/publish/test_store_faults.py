import json
import os
import subprocess

import pytest

from tests.support.command import trinity_ops
from tests.support.nights import finished_run
from tests.support.proxy import proxy_to
from trinity_ops.cluster.answers import SENDER_VARIABLE, JobLog, own_version
from trinity_ops.store import s3
from trinity_ops.store.backends import open_store
from trinity_ops.store.sources import Source

AS_A_JOB = {SENDER_VARIABLE: json.dumps({"job_id": "job", "version": own_version()})}


@pytest.mark.stack
def test_s3_fails_in_the_middle_of_an_upload(seaweed, tmp_path):
    run = finished_run(tmp_path, night=0)
    (run.folder.model / "large.bin").write_bytes(os.urandom(20_000_000))
    with proxy_to(int(seaweed.url.rpartition(":")[2])) as proxy:
        env = os.environ | seaweed.environment | AS_A_JOB | {"AWS_ENDPOINT_URL": proxy.url, "AWS_MAX_ATTEMPTS": "2"}

        def publish():
            done = trinity_ops("publish", run.path, f"--store=s3://{seaweed.bucket}/cut", env=env)
            return JobLog.parse("job", done.stdout)

        proxy.fate = lambda _, path: "refuse" if "partNumber=2" in path else None
        failed = publish()
        assert failed.transient and "Cannot upload s3://results/cut/countdown" in failed.error
        assert not any(name.endswith(("manifest.json", "large.bin")) for name in seaweed.objects("cut/"))
        proxy.fate, proxy.forwarded = lambda *_: None, []
        assert publish().result["verdict"]["status"] == "new"
    sent = {path.partition("?")[0].rpartition("/")[2] for method, path in proxy.forwarded if method == "PUT"}
    assert "large.bin" in sent and not sent & {"model.safetensors", "config.yaml", "base.jsonl", "metrics.json"}


@pytest.mark.stack
@pytest.mark.parametrize("size", [0, 1, 999, 1000, 1001, 25_500])
def test_a_file_that_comes_in_many_ranges_comes_whole_and_in_order(seaweed, tmp_path, monkeypatch, size):
    monkeypatch.setattr(s3, "CHUNK_BYTES", 1000)
    bucket = open_store(f"s3://{seaweed.bucket}/ranges", seaweed.client)
    (tmp_path / "file").write_bytes(data := os.urandom(size))
    bucket.upload(key := str(size), Source(tmp_path / "file"))
    for start in {0, size // 3}:
        assert b"".join(bucket.stream(key, start)) == data[start:]


def test_the_disk_fills(tmp_path):
    """On a real file system of 1 MB, mounted where only these commands see it."""
    run = finished_run(tmp_path / "runs", night=0)
    (run.folder.model / "large.bin").write_bytes(bytes(2_000_000))
    (tmp_path / "store").mkdir()
    script = """mount -t tmpfs -o size=1m small store || exit 77
        trinity-ops publish "$0" --store=store; find store -name manifest.json -o -name '*.partial'
        mount -o remount,size=9m store && trinity-ops publish "$0" --store=store 2>&1"""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, run.path]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | AS_A_JOB, capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("this user may not mount")
    first, second = done.stdout.splitlines()[:2]
    assert first.startswith('::job:: {"transient": "The disk is full') and second.startswith("Publishing")
    assert done.returncode == 0 and "config.yaml is already in the store" in done.stdout
