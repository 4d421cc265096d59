import hashlib
import json
import re

import pytest
from trinity_ops.results.publish import publish
from trinity_ops.results.verdict import describe, settle

from tests.support.plans import countdown, held_out
from tests.support.scripted_server import scripted_server
from tests.support.seaweed import BUCKET
from trinity_ops.checkpoints.merge import merge
from trinity_ops.config.configure import configure
from trinity_ops.config.run import Run
from trinity_ops.errors import OpsError
from trinity_ops.evaluation.evaluate import evaluate
from trinity_ops.evaluation.settings import Sampling
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.rollouts.analysis import analyze_run
from trinity_ops.store import FolderStore, open_store
from trinity_ops.training import provenance
from trinity_ops.training.result import TrainingResult

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model):
    """A run folder up to analysis. Its training is made up, and its model's replies are scripted."""
    import torch

    path = tmp_path_factory.mktemp("runs") / "20270101-000000-abcd1234"
    overrides = {"buffer.explorer_input.taskset.format.system_prompt": SCRIPT}
    configure(countdown(profile="cpu", model_path=str(tiny_model), eval_limit=4, overrides=overrides), path, None)
    run = Run.load(path)
    folder = run.folder
    for directory in (folder.training, folder.checkpoints, folder.logs):
        directory.mkdir()
    torch.save({"w": torch.ones(3_000_000)}, folder.checkpoints / "model_world_size_1_rank_0.pt")  # several S3 parts
    result = TrainingResult(
        checkpoint=folder.checkpoints, steps=2, episodes=0, hardware={}, packages=provenance.packages()
    )
    folder.training_result.write_text(result.model_dump_json())
    folder.training_metrics.write_text(
        json.dumps({"trainer": {1: {"critic/score/mean": 0.1}, 2: {"critic/score/mean": 0.4}}})
    )
    folder.training_episodes.touch()
    folder.trinity_log.write_text("a log\n")
    merge(folder.checkpoints, folder.model, "keep", str(tiny_model))
    with scripted_server(lambda *_: "1 + 1") as server:
        target = {"base_url": server.base_url, "model": "m", "out": folder.evaluation, "concurrency": 4}
        weights = {"base": tiny_model, "trained": folder.model}
        evaluate(run.plan, held_out(run.plan), Sampling.of(run.plan, None), weights=weights, **target)
    analyze_run(run)
    return run


@pytest.fixture
def stored(run, tmp_path):
    return StoredRun(FolderStore(tmp_path), "countdown", run.path.name)


def assert_manifest_is_true(names, read):
    files = json.loads(read("manifest.json"))["files"]
    assert set(files) == set(names) - {"manifest.json"}
    assert {"config.yaml", "summary.json", "report.html", "model/model.safetensors", "logs/trinity.log"} <= set(files)
    assert {"evaluation/base.jsonl", "evaluation/trained.jsonl", "training/metrics.json"} <= set(files)
    for name, entry in files.items():
        assert entry == {"size": len(read(name)), "sha256": hashlib.sha256(read(name)).hexdigest()}


def test_to_a_folder(run, tmp_path):
    publish(run, str(tmp_path))
    root = tmp_path / "countdown" / run.path.name
    names = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
    assert_manifest_is_true(names, lambda name: (root / name).read_bytes())


@pytest.mark.stack
def test_to_s3(run, seaweed, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    publish(run, f"s3://{BUCKET}/some prefix/")
    prefix = f"some prefix/countdown/{run.path.name}/"
    assert_manifest_is_true(seaweed.objects(prefix), lambda name: seaweed.read(prefix + name))
    assert seaweed.client().head_object(Bucket=BUCKET, Key=f"{prefix}report.html")["ContentType"] == "text/html"


@pytest.mark.stack
def test_a_wrong_secret_is_found_by_the_check(seaweed):
    impostor = type(seaweed)(seaweed.url, "wrong")
    with pytest.raises(OpsError, match=r"Cannot write s3://results/.*SignatureDoesNotMatch"):
        open_store(f"s3://{BUCKET}", impostor.client).check()


def test_the_report_has_the_curve_and_scores_and_keeps_text_as_text(run, stored, tmp_path):
    publish(run, str(tmp_path))
    page = stored.store.read(f"countdown/{run.path.name}/report.html").decode()
    assert "<svg" in page and "training step" in page and "0.0% [0.0%, 49.0%]" in page
    assert SCRIPT not in page and "&lt;script&gt;" in page
    assert not re.search(r"(src|href)=\"[^#]", page)


def test_a_publish_that_fails_midway_leaves_no_run(run, stored, tmp_path, monkeypatch):
    publish(run, str(tmp_path))

    def disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(FolderStore, "upload", disk_full)
    with pytest.raises(OSError, match="No space"):
        publish(run, str(tmp_path))
    assert stored.summary() is None


def test_scores_of_other_weights_are_not_published(run, tmp_path, monkeypatch):
    monkeypatch.setattr("trinity_ops.results.summarize.weights_digest", lambda _: "changed since")
    with pytest.raises(OpsError, match="scores are of other weights"):
        publish(run, str(tmp_path))


def test_a_failure_is_stored_as_broken_until_a_rerun_succeeds(run, stored, tmp_path):
    settle(stored, ("train", "out of memory"))
    assert stored.summary().results is None
    assert describe(stored.summary(), stored) == [f"countdown {run.path.name}: broken: train failed: out of memory"]

    publish(run, str(tmp_path))
    assert settle(stored, None).verdict.status == "new"


def test_a_later_failure_does_not_erase_a_published_result(run, stored, tmp_path):
    publish(run, str(tmp_path))
    with pytest.raises(OpsError, match="left as it was"):
        settle(stored, ("train", "out of memory"))
    assert stored.summary().verdict.status == "new"


def test_a_changed_summary_is_refused(run, stored, tmp_path):
    publish(run, str(tmp_path))
    stored.store.write(f"countdown/{run.path.name}/summary.json", "{}")
    with pytest.raises(OpsError, match="does not match its manifest"):
        stored.summary()
