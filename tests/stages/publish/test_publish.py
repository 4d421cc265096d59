import hashlib
import json
import os
import re
import shutil
import tracemalloc
from pathlib import Path

import pytest
from pyarrow import parquet

from tests.support.command import trinity_ops
from tests.support.nights import SCRIPT, finished_run, publish_night
from tests.support.seaweed import BUCKET
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.config.site import Retention
from trinity_ops.records.episode import Episode
from trinity_ops.reports.run_text import describe_run
from trinity_ops.reports.table_files import table_writer
from trinity_ops.stages.analyze.episode_table import episode_table
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store import index
from trinity_ops.store.backends import open_store
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.retention import prune
from trinity_ops.store.stored_run import StoredRun


@pytest.fixture
def run(tmp_path):
    return finished_run(tmp_path / "runs", night=0)


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


@pytest.fixture
def stored(run, store):
    return StoredRun(store, "countdown", run.path.name)


def assert_manifest_is_true(names, read):
    files = json.loads(read("manifest.json"))["files"]
    assert set(files) == set(names) - {"manifest.json"}
    assert {"config.yaml", "summary.json", "report.html", "model/model.safetensors", "logs/trinity.log"} <= set(files)
    assert {"evaluation/base.jsonl", "evaluation/trained.jsonl", "training/metrics.json"} <= set(files)
    for name, entry in files.items():
        assert entry == {"size": len(read(name)), "sha256": hashlib.sha256(read(name)).hexdigest()}


def test_to_a_folder(run, store, tmp_path):
    publish(run, store)
    root = tmp_path / "store/countdown" / run.path.name
    names = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
    assert_manifest_is_true(names, lambda name: (root / name).read_bytes())


@pytest.mark.stack
def test_to_s3(run, seaweed):
    (run.folder.model / "large.bin").write_bytes(bytes(20_000_000))  # several parts
    publish(run, open_store(f"s3://{BUCKET}/some prefix/", seaweed.client))
    prefix = f"some prefix/countdown/{run.path.name}/"
    assert_manifest_is_true(seaweed.objects(prefix), lambda name: seaweed.read(prefix + name))
    assert seaweed.client().head_object(Bucket=BUCKET, Key=f"{prefix}report.html")["ContentType"] == "text/html"


@pytest.mark.stack
def test_a_wrong_secret_is_found_by_the_check(seaweed):
    impostor = type(seaweed)(seaweed.url, "wrong")
    with pytest.raises(OpsError, match=r"Cannot write s3://results/.*SignatureDoesNotMatch"):
        open_store(f"s3://{BUCKET}", impostor.client).check()


def test_the_report_has_the_curves_and_scores_and_keeps_text_as_text(run, stored):
    publish(run, stored.store)
    page = stored.store.read(stored.key("report.html")).decode()
    assert all(text in page for text in ('"critic/score/mean":[', '"actor/pg_loss":[', "50.0% [40.4%, 59.6%]"))
    assert SCRIPT not in page and "&lt;script&gt;" in page
    assert not re.search(r"(src|href)=\"[^#]", re.sub(r"(?s)<script>.*?</script>", "", page))


def test_a_publish_that_fails_midway_leaves_the_old_run_and_the_retry_sends_only_the_rest(run, stored, monkeypatch):
    publish(run, stored.store)
    for name in ("a.bin", "b.bin"):
        (run.folder.model / name).write_text("new")
    (run.folder.model / "config.json").write_text("[]")  # as long as before
    upload, sent = FolderStore.upload, []

    def fails_for(name):
        def patched(store, key, source):
            if source.path.name == name:
                raise OSError("No space left on device")
            sent.append(source.path.name)
            upload(store, key, source)

        monkeypatch.setattr(FolderStore, "upload", patched)

    fails_for("b.bin")
    with pytest.raises(OSError, match="No space"):
        publish(run, stored.store)
    assert stored.summary().results and len(index.entries(stored.store)) == 1
    fails_for(None)
    publish(run, stored.store)
    assert sorted(sent) == ["a.bin", "b.bin", "config.json"] and len(index.entries(stored.store)) == 1


def test_publishing_a_night_reads_the_history_once(store, tmp_path, monkeypatch):
    for night in range(5):
        publish_night(store, tmp_path, night)
    reads, entries = [], index.entries
    monkeypatch.setattr(index, "entries", lambda store: reads.append(store) or entries(store))
    for times in (1, 2):
        assert publish_night(store, tmp_path, 5).summary().verdict.baseline
        assert len(reads) == times


def test_scores_of_other_weights_are_not_published(run, store, monkeypatch):
    monkeypatch.setattr("trinity_ops.stages.publish.summarize.weights_digest", lambda _: "changed since")
    with pytest.raises(OpsError, match="are of other weights"):
        publish(run, store)


def test_a_failure_is_stored_as_broken_until_a_rerun_succeeds(run, stored):
    record_outcome(stored, Failure("train", "out of memory"))
    assert stored.summary().results is None
    assert describe_run(stored.summary(), "report") == [
        f"countdown {run.path.name}: broken: train failed: out of memory"
    ]
    assert [(night.status, night.score) for night in index.entries(stored.store)] == [("broken", None)]

    publish(run, stored.store)
    assert record_outcome(stored, None).verdict.status == "new"
    assert [(night.status, night.score) for night in index.entries(stored.store)] == [("new", 0.5)]


def test_a_later_failure_does_not_erase_a_published_result(run, stored):
    publish(run, stored.store)
    with pytest.raises(OpsError, match="left as it was"):
        record_outcome(stored, Failure("train", "out of memory"))
    assert stored.summary().verdict.status == "new"


def test_a_changed_summary_is_refused(run, stored):
    publish(run, stored.store)
    stored.store.write(stored.key("summary.json"), "{}")
    with pytest.raises(OpsError, match="does not match its manifest"):
        stored.summary()


@pytest.mark.parametrize("damage", ["manifest lost", "manifest cut", "summary cut", "both"])
def test_an_unreadable_result_is_not_replaced_by_broken_and_publishing_mends_it(run, stored, damage):
    publish(run, stored.store)
    if damage in ("manifest lost", "both"):
        stored.store.delete(stored.key("manifest.json"))
    if damage != "manifest lost":
        stored.store.write(stored.key("manifest.json" if damage == "manifest cut" else "summary.json"), "{")
    summary = stored.store.read(stored.key("summary.json"))
    with pytest.raises(OpsError):
        record_outcome(stored, Failure("publish", "cut off"))
    assert stored.store.read(stored.key("summary.json")) == summary
    publish(run, stored.store)
    assert stored.summary().results


def test_a_stopped_run_says_so(stored):
    summary = record_outcome(stored, Failure("train", "marked as failed", was_stopped=True))
    assert (summary.verdict.headline, summary.verdict.stage) == ("stopped during train: marked as failed", "train")


def test_a_republish_removes_a_killed_tries_leftovers_and_not_the_users_notes(run, stored):
    publish(run, stored.store)
    root = Path(stored.locate())
    for name in ("notes.txt", "model/.model.safetensors.0123abcd.partial"):
        (root / name).write_text("left")
    publish(run, stored.store)
    assert (root / "notes.txt").exists() and not any(root.rglob("[._]*"))


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_folder_is_published_as_it_is_and_under_its_id(run, stored, tmp_path, carry):
    carry(run.path, elsewhere := tmp_path / "elsewhere/renamed")
    original = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    (elsewhere / "logs/trinity.log").write_text("the copy's")
    done = trinity_ops("publish", elsewhere, f"--store={tmp_path}/store")
    assert json.loads(done.stdout)["run"] == run.id
    assert stored.store.read(stored.key("logs/trinity.log")) == b"the copy's"
    assert original == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("left", ["nothing", "a mount point", "a broken record"])
def test_a_store_that_went_away_is_not_an_empty_history(run, stored, tmp_path, left):
    run.store = str(root := tmp_path / "store")
    stored.store.check()
    root.rename(tmp_path / "share")
    if left == "a mount point":
        root.mkdir()
    elif left == "a broken record":
        record_outcome(stored, Failure("publish", "no store"))
    with pytest.raises(Transient, match="Mount it"):
        publish(run, stored.store)
    assert publish(run, FolderStore(tmp_path / "new"))["verdict"]["status"] == "new"
    shutil.rmtree(root, ignore_errors=True)
    (tmp_path / "share").rename(root)
    assert publish(run, stored.store)["verdict"]["status"] == "new"


def test_a_benchmark_that_cannot_be_listed_is_not_an_empty_history(run, store, tmp_path, monkeypatch, caplog):
    publish(run, store)
    tonight, scandir = finished_run(tmp_path / "runs", 1), os.scandir

    def refusing(path):
        if str(path).endswith("store/countdown"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(PermissionError):
        publish(tonight, store)
    assert index.entries(store) == [] and "Skipped all runs of countdown" in caplog.text


def test_secrets_are_masked_and_retention_can_still_prove_the_folder_published(tmp_path, store, monkeypatch):
    secret = "sk-very/secret<1>"
    run = finished_run(tmp_path / "runs", 0, purpose="experiment")
    for path in (run.folder.trinity_log, run.folder.trinity_config, run.folder.training_episodes):
        path.write_bytes(f"before {secret} after".encode() + b"\xff")
    for path in (run.folder.evaluation / "trained.jsonl", run.folder.analysis):
        path.write_text(path.read_text().replace("Make ", f"{secret} "))
    with episode_table(run.folder.episode_table, table_writer(run.folder.episode_table)) as add_row:
        add_row("dump", Episode(taskset="test", task=0, error=f"bad key {secret}"))
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    publish(run, store)
    monkeypatch.delenv("OPENAI_API_KEY")
    root = tmp_path / "store/countdown" / run.id
    assert not [path for path in root.rglob("*") if path.is_file() and b"sk-very" in path.read_bytes()]
    assert (root / "config.yaml").read_bytes() == b"before *** after\xff"
    assert parquet.read_table(root / "episodes.parquet")["error"].to_pylist() == ["bad key ***"]
    assert "*** " in (root / "summary.json").read_text() and secret.encode() in run.folder.trinity_config.read_bytes()
    publish(finished_run(tmp_path / "runs", 1, purpose="experiment"), store)
    assert list(prune(store, tmp_path / "runs", Retention(run_folders=1))) == [str(run.path)]


def test_a_long_log_is_not_held_in_memory(run, stored):
    with run.folder.trinity_log.open("wb") as log:
        log.truncate(150_000_000)
    tracemalloc.start()
    try:
        publish(run, stored.store)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 30_000_000 and stored.manifest().files["logs/trinity.log"].size == 150_000_000
