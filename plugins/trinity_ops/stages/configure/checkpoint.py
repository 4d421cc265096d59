"""Turn the checkpoint that a user names into folders that vLLM loads: merged, downloaded, or as they are."""

from pathlib import Path

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import text_config
from trinity_ops.base.files import absolute
from trinity_ops.config.checkpoint_options import MAX_STEPS, CheckpointOptions
from trinity_ops.cpu import support
from trinity_ops.records.run import Run, Weights
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.merge.folders import complete_checkpoints, find_checkpoint, is_model, step_of
from trinity_ops.stages.merge.merge import VALUE_HEADS, merge
from trinity_ops.store.backends import Store, open_store
from trinity_ops.store.download import download
from trinity_ops.store.manifest import MODEL
from trinity_ops.store.naming import locate_run, may_name_run
from trinity_ops.store.stored_run import StoredRun


def check_name(name: str) -> None:
    """Refuse at once a checkpoint that can only be a path, and is no folder on this machine."""
    path = absolute(name)
    is_elsewhere = "://" in name or may_name_run(name) or models.HUB_NAME.fullmatch(name)
    if path.is_file():
        raise OpsError(f"The checkpoint {name} is a file. Name the folder that holds it.")
    if not (path.is_dir() or is_elsewhere):
        nearest = next(parent for parent in path.parents if parent.is_dir())
        raise OpsError(
            f"There is no checkpoint folder {path}: {nearest} has no {path.relative_to(nearest).parts[0]}. "
            "Give a folder that the cluster sees, a hub name or a published run."
        )


def add_checkpoint(run: Run, wanted: CheckpointOptions) -> None:
    server = run.require_server()
    run.weights = gather_weights(wanted, run.folder, server.merge_dtype, run.store)
    server.fit_to(run.plan, len(run.weights))
    model = next(iter(run.weight_folders().values()))
    config = models.model_config(model)
    is_classifier = any("Classification" in name for name in config.get("architectures") or ())
    if is_classifier or any(name.startswith(VALUE_HEADS) for name in models.stored_tensors(model)):
        raise OpsError(f"{wanted.checkpoint} is a critic, which writes no replies. Name the actor beside it.")
    bring_their_own = all(plan.read_chat_template() for plan in run.plan.trinity_benchmarks.values())
    if not (bring_their_own or models.chat_template(model)):
        raise OpsError("The model has no chat template. Give base_model, or model.custom_chat_template in overrides.")
    if run.plan.profile == "cpu":
        support.check_model(config)
    longest = text_config(config).get("max_position_embeddings", server.max_model_len)
    server.max_model_len = min(server.max_model_len, longest)


def gather_weights(wanted: CheckpointOptions, folder: RunFolder, dtype: str, store: str | None) -> dict[str, Weights]:
    name, path = wanted.checkpoint, absolute(wanted.checkpoint)
    stored = _published_run(name, store)
    if not stored and path.is_dir() and not is_model(path):
        return _merged(wanted, path, folder, dtype)
    if wanted.steps:
        raise OpsError(
            f"{name} is one model, so it has no steps to choose from. Name a run folder, or leave out steps."
        )
    if stored:
        download(stored, folder.models / "published", [MODEL])
    model = models.fetch_model(str(folder.models / "published" / MODEL) if stored else name)
    if models.skipped_by_vllm(model):
        merge(model, folder.models / "unfused", dtype)
        return {"model": Weights(folder=(folder.models / "unfused").relative_to(folder.path))}
    return {"model": Weights(folder=model.relative_to(absolute(folder.path)) if stored else model)}


def _published_run(name: str, store: str | None) -> StoredRun | None:
    def own_store() -> Store:
        if store is None:
            raise OpsError(f"{name} names a published run, but no store is set.")
        return open_store(store)

    if (stored := locate_run(name, own_store)) is None and "://" in name:
        raise OpsError(f"There is no published run at {name}.")
    return stored


def _merged(wanted: CheckpointOptions, path: Path, folder: RunFolder, dtype: str) -> dict[str, Weights]:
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
        merged[label] = Weights(folder=out.relative_to(folder.path), step=step)
    return merged
