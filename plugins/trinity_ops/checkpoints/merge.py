"""The merge stage: FSDP shards to a folder that vLLM and transformers load."""

import json
import logging
import math
import shutil
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from trinity_ops import models
from trinity_ops.checkpoints.safetensors_writer import is_float, write_safetensors
from trinity_ops.checkpoints.shards import Weight, open_shards
from trinity_ops.errors import OpsError
from trinity_ops.files import partial_path

log = logging.getLogger(__name__)

_HEAD, _EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
# What a model folder holds beside its weights. Weights found there may be stale, so they are never taken.
_SIDE_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
_WEIGHTS_FILE = "model.safetensors"


def merge(checkpoint: Path, out: Path, dtype: str = "bfloat16", base_model: str | None = None) -> dict[str, Any]:
    """`out` appears only when it is whole. `base_model` supplies a config or tokenizer that the checkpoint lacks."""
    folder = checkpoint / "actor" if (checkpoint / "actor").is_dir() else checkpoint
    if not folder.is_dir():
        raise OpsError(f"There is no checkpoint folder {checkpoint}.")
    weights = open_shards(folder)
    if any("lora_" in name for name in weights):
        raise OpsError(f"{folder} has LoRA adapters, which the merge cannot fold in.")
    if any(name.startswith(("score.", "v_head.")) for name in weights):
        raise OpsError(f"{folder} is a critic. Merge the actor beside it.")

    config = models.model_config(_source_of(("config.json",), folder, base_model))
    side_files = _source_of(models.TOKENIZER_FILES, folder, base_model)
    _settle_tied_head(weights, config)
    floats_as = None if dtype == "keep" else np.dtype(ml_dtypes.bfloat16)
    stored = max(weights.values(), key=lambda weight: is_float(weight.dtype) * math.prod(weight.shape)).dtype
    config.pop("torch_dtype", None)
    config["dtype"] = (floats_as or stored).name

    log.info("Merging %d weights from %s", len(weights), folder)
    partial = partial_path(out)
    partial.mkdir(parents=True)
    try:
        write_safetensors(weights, partial / _WEIGHTS_FILE, floats_as)
        for path in side_files.iterdir():
            if path.suffix in _SIDE_FILES and not path.name.endswith(".index.json"):
                shutil.copyfile(path, partial / path.name)
        (partial / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        _move_into_place(partial, out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return {"model": str(out), "dtype": config["dtype"], "tensors": len(weights)}


def _source_of(names: tuple[str, ...], folder: Path, base_model: str | None) -> Path:
    if any((folder / "huggingface" / name).exists() for name in names):
        return folder / "huggingface"
    if base_model is None:
        raise OpsError(f"{folder / 'huggingface'} has no {names[0]}. Name the model it came from with --base-model.")
    return models.fetch_model(base_model)


def _settle_tied_head(weights: dict[str, Weight], config: dict[str, Any]) -> None:
    """A tied head is saved twice, so drop the copy. If it is no copy, untie it: vLLM would drop it all the same."""
    if config.get("tie_word_embeddings") and _HEAD in weights and _EMBEDDING in weights:
        head, embedding = (
            [(p.start, p.tensor.shape, p.tensor.offset, p.tensor.storage.entry.CRC) for p in weights[name].pieces]
            for name in (_HEAD, _EMBEDDING)
        )
        if head == embedding:
            del weights[_HEAD]
        else:
            config["tie_word_embeddings"] = False


def _move_into_place(partial: Path, out: Path) -> None:
    """Never replaces anything, but a repeat of a finished merge succeeds, so that the task can be retried."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        partial.replace(out)
    elif not (
        all((out / path.name).exists() for path in partial.iterdir())
        and models.weights_digest(out) == models.weights_digest(partial)
    ):
        raise OpsError(f"{out} exists and holds something else. Choose another folder, or remove it.")
