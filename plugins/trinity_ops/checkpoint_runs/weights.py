"""From what a user names to folders that vLLM loads: merged, downloaded, or as they are."""

import re
from pathlib import Path

from trinity_ops import models
from trinity_ops.checkpoints.folders import complete_checkpoints, find_checkpoint, step_of
from trinity_ops.checkpoints.merge import merge
from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.config.run import Model
from trinity_ops.errors import OpsError
from trinity_ops.files import absolute
from trinity_ops.history import index
from trinity_ops.results.download import download
from trinity_ops.results.manifest import MANIFEST, MODEL
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.run_folder import RUN_ID, RunFolder
from trinity_ops.store import open_store

MAX_STEPS = 200  # each is a whole model on disk

_PUBLISHED_NAME = re.compile(rf"(\w+/)?{RUN_ID.pattern}|\w+/latest")


def gather_weights(wanted: CheckpointOptions, folder: RunFolder, dtype: str, store: str | None) -> dict[str, Model]:
    name, path = wanted.checkpoint, absolute(wanted.checkpoint)
    stored = _published_run(name, path, store)
    is_model = any(path.glob("*.safetensors")) and not any(path.glob("model_world_size_*"))
    if not stored and path.is_dir() and not is_model:
        return _merged(wanted, path, folder, dtype)
    if wanted.steps:
        raise OpsError(
            f"{name} is one model, so it has no steps to choose from. Name a run folder, or leave out steps."
        )
    if stored:
        download(stored, folder.models / "published", [MODEL])
        name = str(folder.models / "published" / MODEL)
    return {"model": Model(folder=models.fetch_model(name))}


def _published_run(name: str, path: Path, store: str | None) -> StoredRun | None:
    if "://" in name or ((path / MANIFEST).exists() and (path / MODEL).is_dir()):
        root, benchmark, run = ["", "", *(name if "://" in name else str(path)).rstrip("/").rsplit("/", 2)][-3:]
        return StoredRun(open_store(root or "/"), benchmark, run)
    if path.exists() or not _PUBLISHED_NAME.fullmatch(name):
        return None
    if store is None:
        raise OpsError(f"{name} names a published run, but no store is set.")
    opened = open_store(store)
    night = index.find(index.nights(opened), name)
    return StoredRun(opened, night.benchmark, night.run)


def _merged(wanted: CheckpointOptions, path: Path, folder: RunFolder, dtype: str) -> dict[str, Model]:
    if wanted.steps == "all":
        checkpoints = complete_checkpoints(path)
    else:
        checkpoints = [find_checkpoint(path, step) for step in sorted(set(wanted.steps))] or [find_checkpoint(path)]
    if len(checkpoints) > MAX_STEPS:
        raise OpsError(f"{path} has {len(checkpoints)} steps, and one run takes {MAX_STEPS}. Choose some with steps.")
    merged = {}
    for checkpoint in checkpoints:
        label = "model" if (step := step_of(checkpoint)) is None else f"step_{step}"
        out = folder.model if checkpoint == checkpoints[-1] else folder.models / label  # the last is published
        merge(checkpoint, out, dtype, wanted.base_model)
        merged[label] = Model(folder=out, step=step)
    return merged
