"""The merge stage: a trainer's shards, or the weights that it exported, to a folder that vLLM and transformers load."""

import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import Family, family_of
from trinity_ops.base.readers.element_types import ELEMENT_TYPES, ElementType
from trinity_ops.base.readers.torch_archive import Tensor, TensorReader
from trinity_ops.stages.merge import architecture, layout, nemo_rl, torchtitan, transformers_4
from trinity_ops.stages.merge.destination import model_folder, refuse_another_model
from trinity_ops.stages.merge.folders import find_checkpoint, step_of
from trinity_ops.stages.merge.lora import fold_adapters, part_adapters
from trinity_ops.stages.merge.safetensors_writer import SafetensorsWriter
from trinity_ops.stages.merge.shards import Shards, Weight, open_shards, saved_shapes
from trinity_ops.trinity_adapter.stop_tokens import GENERATION_CONFIG

log = logging.getLogger(__name__)

MAX_THREADS = 8
VALUE_HEADS = ("score.", "v_head.")  # transformers' and trl's

# What a model folder holds beside its weights. Weights found there may be stale, so they are never taken.
_SIDE_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
_OF_A_TOKENIZER = ("tokenizer", "vocab.", "merges.", "added_tokens.", "special_tokens_map.", "chat_template.jinja")
_NOT_THE_MODELS = (".index.json", "fsdp_config.json", "lora_train_meta.json", "adapter_config.json")


def merge(
    checkpoint: Path, out: Path, dtype: str = "bfloat16", base_model: str | None = None, step: int | None = None
) -> dict[str, Any]:
    """Merge a checkpoint. `out` appears only when it is whole. `base_model` supplies whatever the checkpoint lacks."""
    folder = find_checkpoint(checkpoint, step)
    with model_folder(out) as made:
        return {"model": str(out)} | _merge_into(made, out, folder, dtype, base_model)


def _merge_into(made: Path, out: Path, folder: Path, dtype: str, base_model: str | None) -> dict[str, Any]:
    shards = open_shards(folder)
    trained_from, overrides = nemo_rl.model_settings(folder)
    base_model = base_model or trained_from
    state = part_adapters(layout.unwrapped(shards.weights), folder)
    if state.lacks_base and base_model is None:
        raise OpsError(f"{folder} holds only LoRA adapters. Name the model they were trained on with --base-model.")
    config_folder = _source_of(("config.json",), folder, base_model)
    tokenizer_folder = _source_of(models.TOKENIZER_FILES, folder, base_model)
    config = models.model_config(config_folder) | overrides
    weights = torchtitan.as_transformers(fold_adapters(state, folder, base_model, config), config, folder)
    weights = layout.lay_out_experts(weights, config)
    if folder.name == "critic" and not any(name.startswith(VALUE_HEADS) for name in weights):
        raise OpsError(f"{folder} has no value head, so it cannot be merged into a critic.")
    if not (family_of(config) or shards.exported):
        layout.check_unlisted_model(weights, config, config_folder / "config.json", base_model)
    architecture.fit_config_to_weights(config, weights, config_folder / "config.json")
    dtypes = _choose_dtypes(weights, config, dtype)
    transformers_4.adapt_config(config)
    refuse_another_model(out, config, weights, dtypes)

    log.info("Merging %d weights from %s", len(weights), folder)
    writer = SafetensorsWriter(weights, made, dtypes)
    _run_all([*writer.begin(), *(partial(_check, tensor) for tensor in _unused(shards, weights))])
    _write_side_files(made, folder, config, config_folder, tokenizer_folder, base_model)
    writer.finish()
    return {
        "checkpoint": str(folder),
        "step": step_of(folder),
        "dtype": config["dtype"],
        "tensors": len(saved_shapes(weights)),
    }


def _write_side_files(
    made: Path,
    folder: Path,
    config: dict[str, Any],
    config_folder: Path,
    tokenizer_folder: Path,
    base_model: str | None,
) -> None:
    files = list(config_folder.iterdir())
    if config_folder not in _own_folders(folder):  # parts of the base model's tokenizer would beat the checkpoint's
        files = [path for path in files if not path.name.startswith(_OF_A_TOKENIZER)]
    for path in {path.name: path for path in (*files, *tokenizer_folder.iterdir())}.values():
        if path.suffix in _SIDE_FILES and not path.name.endswith(_NOT_THE_MODELS):
            shutil.copyfile(path, made / path.name)
    transformers_4.adapt_tokenizer(tokenizer_folder, made)
    (made / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if not models.chat_template(made):
        _borrow_chat_template(base_model, made)
    if base_model and not (made / GENERATION_CONFIG).exists():
        _borrow_generation_config(base_model, made)


def _choose_dtypes(weights: dict[str, Weight], config: dict[str, Any], wanted: str) -> dict[str, ElementType]:
    """Return each weight's type, and put the model's in its config. Integers and the model's float32 keep theirs."""
    family = family_of(config) or Family()
    dtypes = {name: weight.dtype for name, weight in weights.items()}
    floats = [name for name in weights if dtypes[name].overflow and not family.keeps_float32(name)]
    if wanted == "keep":
        largest = max(floats or weights, key=lambda name: math.prod(weights[name].shape))
        _set_dtype(config, dtypes[largest].name)
        return dtypes
    _set_dtype(config, wanted)
    return dtypes | dict.fromkeys(floats, ELEMENT_TYPES[wanted])


def _own_folders(folder: Path) -> list[Path]:
    """Return where a checkpoint may have its config and tokenizer. Older verl keeps them beside the rank files."""
    return [folder / "huggingface", folder, *nemo_rl.side_folders(folder)]


def _source_of(names: tuple[str, ...], folder: Path, base_model: str | None) -> Path:
    for source in _own_folders(folder):
        if any((source / name).exists() for name in names):
            return source
    if base_model is None:
        raise OpsError(f"{folder / 'huggingface'} has no {names[0]}. Name the model it came from with --base-model.")
    return models.fetch_model(base_model, weights=False)


def _borrow_chat_template(base_model: str | None, made: Path) -> None:
    if template := base_model and models.chat_template(models.fetch_model(base_model, weights=False)):
        (made / "chat_template.jinja").write_text(template, encoding="utf-8")
    else:
        log.warning("The merged model has no chat template. --base-model can supply one")


def _borrow_generation_config(base_model: str, made: Path) -> None:
    """Give the model the stop tokens that it was trained with. verl says nothing when it fails to save them."""
    if (original := models.fetch_model(base_model, weights=False) / GENERATION_CONFIG).exists():
        shutil.copyfile(original, made / GENERATION_CONFIG)


def _set_dtype(config: dict[str, Any], name: str) -> None:
    """Set the type of the model and of its parts, also under the key that transformers before 4.56 reads."""
    config["dtype"] = config["torch_dtype"] = name
    for part in config.values():
        if isinstance(part, dict) and part.keys() & {"dtype", "torch_dtype"}:
            _set_dtype(part, name)


def _unused(shards: Shards, weights: dict[str, Weight]) -> Iterator[Tensor]:
    """Yield replicas and the copy of a tied head. Damage there would not reach the model, but tells of a bad copy."""
    factors = [factor for w in weights.values() if w.adapter for factor in (w.adapter.a, w.adapter.b)]
    seen = {piece.tensor.storage.region for weight in (*weights.values(), *factors) for piece in weight.pieces}
    for tensor in shards.tensors:
        if tensor.storage.region not in seen:
            seen.add(tensor.storage.region)
            yield tensor


def _check(tensor: Tensor) -> None:
    with TensorReader(tensor):
        pass  # closing it checks the CRC


def _run_all(jobs: list[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(lambda job: job(), jobs))  # the first failure cancels the rest
