import errno
import json
import os
from pathlib import Path

import pytest

from tests.support.command import DATA
from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.stages.merge import merge as merging
from trinity_ops.stages.merge.merge import merge

CHECKPOINT = DATA / "checkpoints/torch213-fsdp2"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    merge(CHECKPOINT, out := tmp_path_factory.mktemp("merged") / "out")
    return described(out)


def described(folder):
    return {path.name for path in folder.iterdir()} - {"lost+found"}, models.weights_digest(folder)


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed_and_kept(tmp_path, expected, exists):
    if exists:
        (tmp_path / "disk").mkdir()
    (tmp_path / "out").symlink_to("disk")
    merge(CHECKPOINT, tmp_path / "out")
    assert (tmp_path / "out").is_symlink() and described(tmp_path / "disk") == expected


def test_the_working_folder_stays_the_same_folder(tmp_path, expected, monkeypatch):
    monkeypatch.chdir(tmp_path)
    merge(CHECKPOINT, Path().absolute())
    assert described(Path()) == expected


def test_nothing_is_renamed_into_or_over_a_mount_point(tmp_path, expected, monkeypatch):
    (mount := tmp_path / "mount").joinpath("lost+found").mkdir(parents=True)
    rename = os.replace

    def within_the_mount(source, target):
        if mount not in Path(source).parents:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    monkeypatch.setattr(os, "replace", within_the_mount)
    monkeypatch.setattr(os, "rename", within_the_mount)
    merge(CHECKPOINT, mount)
    assert described(mount) == expected


def test_a_merge_that_stopped_while_moving_its_files_is_not_loadable_and_is_finished_next_time(
    tmp_path, expected, monkeypatch
):
    rename = os.replace

    def only_the_weights(source, target):
        if Path(target).parent == tmp_path and Path(target).suffix != ".safetensors":
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(os, "replace", only_the_weights)
        merge(CHECKPOINT, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
    merge(CHECKPOINT, tmp_path)
    assert described(tmp_path) == expected


@pytest.mark.parametrize("name", ["loop", "file", "file/out", "."])
def test_a_place_that_cannot_be_used_is_refused_before_any_rank_is_read(tmp_path, monkeypatch, name):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    monkeypatch.setattr(merging, "open_shards", lambda _: pytest.fail("the work began"))
    with pytest.raises((OpsError, NotADirectoryError)):
        merge(CHECKPOINT, tmp_path / name)


def change_a_value(folder):
    tensor = models.stored_tensors(folder)["model.norm.weight"]
    with tensor.file.open("r+b") as file:
        file.seek(tensor.start)
        file.write(b"\x01\x02")


def change_the_config(folder):
    (folder / "config.json").write_text(json.dumps(models.model_config(folder) | {"rope_theta": 5}))


@pytest.mark.parametrize(
    "change", [change_a_value, change_the_config, lambda folder: os.truncate(folder / "model.safetensors", 20)]
)
def test_a_folder_with_another_model_is_refused_before_anything_is_written(tmp_path, monkeypatch, change):
    merge(CHECKPOINT, tmp_path)
    change(tmp_path)
    monkeypatch.setattr(merging, "SafetensorsWriter", lambda *_: pytest.fail("the work began"))
    with pytest.raises(OpsError, match="holds something else"):
        merge(CHECKPOINT, tmp_path)
