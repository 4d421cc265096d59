import errno
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.nights import finished_run, run_id
from tests.support.site import Site
from trinity_ops.base.errors import OpsError
from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.config.run_plan import RunPlan
from trinity_ops.config.site import Retention
from trinity_ops.records.run import Run, Weights
from trinity_ops.stages.publish.publish import apply_retention, publish
from trinity_ops.store.download import download
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.retention import prune
from trinity_ops.store.run_record import load_run

pytestmark = pytest.mark.lengthy

WEIGHTS = "model/model.safetensors"
ONE_OF_EACH = Retention(run_folders=1, weights=1)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for night in range(2):
        site.publish(night)
    return site


def pruned(site, keep=ONE_OF_EACH):
    return list(prune(site.store, site.runs, keep))


def with_weights(site):
    return [night for night in range(10) if site.file(night, WEIGHTS).exists()]


@pytest.mark.parametrize("purpose", ["nightly", "manual"])
def test_smoke_runs_evict_no_night(tmp_path, purpose):
    site = Site(tmp_path)
    for night in range(2):
        site.publish(night, purpose=purpose)
    for night in range(2, 5):
        site.publish(night, purpose="manual", tasks=10, solved=5, base=2)
    pruned(site)
    assert with_weights(site) == [1, 4] and (site.runs / run_id(1)).exists()


def test_regressed_nights_do_not_evict_the_last_healthy_one(site):
    statuses = [site.publish(night, solved=50 if night < 5 else 25).verdict.status for night in range(2, 7)]
    assert statuses == ["new"] * 3 + ["regressed"] * 2
    pruned(site)
    assert with_weights(site) == [4, 6]


@pytest.mark.parametrize("needed", ["weights", "checkpoint", "stored weights"])
def test_what_a_pending_evaluation_needs_stays(site, needed):
    old = site.runs / run_id(0)
    checkpoint = CheckpointOptions(
        checkpoint=str(old / "checkpoints") if needed == "checkpoint" else "a/b", benchmarks="c"
    )
    folder = {"weights": old / "model", "checkpoint": Path("model"), "stored weights": site.file(0, "model")}[needed]
    plan = RunPlan(name="eval_checkpoint", checkpoint=checkpoint)
    Run(path=site.runs / run_id(9), id=run_id(9), plan=plan, weights={"model": Weights(folder=folder)}).save()
    pruned(site)
    assert with_weights(site) == [0, 1] and old.exists() == (needed != "stored weights")
    shutil.rmtree(site.runs / run_id(9))
    pruned(site)
    assert with_weights(site) == [1] and not old.exists()


@pytest.mark.parametrize("sign", ["logs/serve.log", "evaluation/.trained.unfinished"])
def test_a_folder_whose_stages_run_again_stays(site, sign):
    (site.runs / run_id(0) / sign).touch()
    os.utime(site.runs / run_id(0) / sign, (time.time(), time.time()))
    assert pruned(site) == []


@pytest.mark.parametrize("keep", [Retention(run_folders=1), Retention(weights=1)])
def test_a_run_folder_that_is_the_published_run_stays(tmp_path, keep):
    site = Site(tmp_path)
    site.runs = tmp_path / "store/countdown"
    for night in range(2):
        site.publish(night)
    assert pruned(site, keep) == [] and with_weights(site) == [0, 1] and site.file(0, "training/result.json").exists()


@pytest.mark.parametrize("name", ["model", WEIGHTS])
@pytest.mark.parametrize("link_is_in", ["store", "run folder"])
def test_the_target_of_linked_weights_stays(site, name, link_is_in):
    link, target, keep = site.file(0, name), site.runs / run_id(0) / name, Retention(run_folders=1)
    if link_is_in == "run folder":
        link, target, keep = target, link, Retention(weights=1)
    link.rename(site.folder / "freed")
    link.symlink_to(target)
    assert pruned(site, keep) == [] and link.exists()


@pytest.mark.parametrize("text", ["", "{}", '{"resets": []}', "[]", '{"pinned": nul'])
def test_unknown_pins_stop_retention_for_their_benchmark_only(site, text):
    for night in range(2):
        site.publish(night, benchmark="gsm8k")
    site.store.write("countdown/baseline.json", text)
    with pytest.raises(OpsError, match=r"baseline\.json is damaged"):
        pruned(site)
    assert with_weights(site) == [0, 1] and not (site.runs / run_id(0, "gsm8k")).exists()


def test_publishing_a_renamed_folder_leaves_the_copies_beside_it(site, tmp_path):
    backup = shutil.copytree(site.runs, tmp_path / "backup")
    run = load_run((backup / run_id(1)).rename(backup / "best"))
    apply_retention(run, site.store, ONE_OF_EACH)
    assert (backup / run_id(0)).exists() and with_weights(site) == [1]


def test_a_folder_that_was_half_removed_goes(site):
    (site.runs / run_id(0)).rename(site.runs / f".{run_id(0)}.0123abcd.partial")
    pruned(site)
    assert [path.name for path in site.runs.iterdir()] == [run_id(1)]


def test_a_publish_makes_room_on_a_full_disk(site, monkeypatch, tmp_path):
    write = FolderStore.write

    def full_until_pruned(store, key, text):
        if site.file(0, WEIGHTS).exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, key, text)

    monkeypatch.setattr(FolderStore, "write", full_until_pruned)
    publish(finished_run(site.runs, 2), site.store, keep=Retention(weights=1))
    assert with_weights(site) == [1, 2] and WEIGHTS not in download(site.stored(0), tmp_path / "out")


def test_a_full_disk_is_freed(site):
    """On a real file system of 8 MB, mounted where only these commands see it."""
    (site.folder / "small").mkdir()
    script = """mount -t tmpfs -o size=8m small small || exit 77
        cp -r store small; head -c 9000 /dev/zero >> small/$0; cat /dev/zero > small/filler
        trinity-ops prune --store=small/store --keep-weights=1 --run-root=runs && ! test -e small/$0"""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, f"store/{site.stored(0).key(WEIGHTS)}"]
    done = subprocess.run(command, cwd=site.folder, capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("this user may not mount")
    assert done.returncode == 0 and done.stdout.startswith("Removed"), done.stderr
