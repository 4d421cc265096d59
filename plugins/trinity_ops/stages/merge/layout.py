"""Give a trainer's weights the names and shapes that the model has on disk."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import FUSED_DOWN, FUSED_GATE_UP, RENAMED_WITHOUT_RULES, Family, family_of, text_config
from trinity_ops.stages.merge.rank_files import Piece
from trinity_ops.stages.merge.shards import Weight, saved_shapes

# What torch.compile, activation checkpointing, FSDP, DDP and trl's value head put into a name.
_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.|^(module|pretrained_model)\.")


def renamed(weights: dict[str, Weight], rename: Callable[[str], str]) -> dict[str, Weight]:
    sources: dict[str, str] = {}
    for name in weights:
        if (first := sources.setdefault(rename(name), name)) != name:
            raise OpsError(f"The checkpoint has one weight twice: as {first} and as {name}.")
    return {name: weights[source] for name, source in sources.items()}


def unwrapped(weights: dict[str, Weight]) -> dict[str, Weight]:
    return renamed(weights, lambda name: _WRAPPERS.sub("", name))


def lay_out_experts(weights: dict[str, Weight], config: dict[str, Any]) -> dict[str, Weight]:
    """Say how each fused tensor of experts is saved. Other weights stay as they are."""
    family, laid_out = family_of(config) or Family(), dict(weights)
    for name, weight in weights.items():
        if not (name.endswith((FUSED_GATE_UP, FUSED_DOWN)) and len(weight.shape) == 3):
            continue
        if family.experts:
            projections = family.experts[:2] if name.endswith(FUSED_GATE_UP) else family.experts[2:]
            laid_out[name] = split_experts(name.rpartition(".")[0], weight, projections)
        elif family.experts_transposed and _is_outputs_first(name, weight, text_config(config)):
            count, rows, columns = weight.shape
            laid_out[name] = replace(weight, saved_as={name: (count, columns, rows)}, swap=(rows, columns, 1))
    return laid_out


def _is_outputs_first(name: str, weight: Weight, text: dict[str, Any]) -> bool:
    """Whether experts are as transformers 5 holds them. It tells by their shape too, so square ones must not turn."""
    hidden, inner = text.get("hidden_size"), text.get("moe_intermediate_size")
    if not isinstance(inner, int) or hidden in (inner, 2 * inner):
        return False
    return weight.shape[1:] == ((2 * inner, hidden) if name.endswith(FUSED_GATE_UP) else (hidden, inner))


def split_experts(module: str, weight: Weight, projections: tuple[str, ...]) -> Weight:
    """Save each expert's projections as tensors of their own. They already follow each other, so nothing moves."""
    if len(weight.shape) != 3 or weight.shape[1] % len(projections) or 0 in weight.shape:
        raise OpsError(f"{weight.shape} is no shape for the {' and '.join(projections)} of {module}.")
    count, rows, columns = weight.shape
    names = (f"{module}.{expert}.{projection}.weight" for expert in range(count) for projection in projections)
    return replace(weight, saved_as=dict.fromkeys(names, (rows // len(projections), columns)))


def fuse_experts(weights: dict[str, Weight], module: str, family: Family) -> None:
    """Replace a module's separate experts with the two fused tensors that an adapter of theirs was trained on."""
    if not family.experts:
        return
    count = sum(name.startswith(f"{module}.") for name in weights) // len(family.experts)
    for fused, projections in (("gate_up_proj", family.experts[:2]), ("down_proj", family.experts[2:])):
        names = [f"{module}.{expert}.{projection}.weight" for expert in range(count) for projection in projections]
        forms = {(weights[name].shape, weights[name].dtype) if name in weights else None for name in names}
        if len(forms) == 1 and None not in forms and len(weights[names[0]].shape) == 2:
            weights[f"{module}.{fused}"] = _stacked([weights.pop(name) for name in names], len(projections))


def _stacked(parts: list[Weight], per_expert: int) -> Weight:
    rows, columns = parts[0].shape
    pieces = []
    for place, part in enumerate(parts):
        expert, projection = divmod(place, per_expert)
        for piece in part.pieces:
            start = (expert, projection * rows + piece.start[0], piece.start[1])
            pieces.append(Piece(replace(piece.tensor, shape=(1, *piece.tensor.shape)), start))
    return Weight((len(parts) // per_expert, per_expert * rows, columns), parts[0].dtype, pieces)


def check_can_merge(model: Path) -> None:
    """Refuse, before it is trained, a model whose checkpoints the merge is known to refuse."""
    config = models.model_config(model)
    if str(config.get("model_type")) in RENAMED_WITHOUT_RULES and not config.get("auto_map"):
        raise OpsError(
            f"{model} is of type {config['model_type']!r}, whose weights transformers renames as it loads them. "
            "The merge does not know their names on disk, so the trained model could not be scored."
        )


def check_unlisted_model(
    weights: dict[str, Weight], config: dict[str, Any], config_file: Path, base_model: str | None
) -> None:
    """Refuse a model that has no rules here, unless something else shows that its names are those on disk."""
    if "model_type" not in config:
        return  # no model of transformers', so nothing renames it
    shapes = saved_shapes(weights)
    may_be_renamed = str(config["model_type"]) in RENAMED_WITHOUT_RULES or any(n.endswith(FUSED_DOWN) for n in shapes)
    if config.get("auto_map") and not may_be_renamed:
        return  # transformers saves a model of remote code under its names in memory
    problem = "Name the model it came from with --base-model: it merges if it has that model's names."
    if base_model is not None:
        published = {name: each.shape for name, each in models.stored_tensors(models.fetch_model(base_model)).items()}
        is_head = re.compile(r"(^|\.)(lm_head|score|v_head\.summary)\.").search
        strange = next((name for name in shapes if published.get(name) != shapes[name] and not is_head(name)), None)
        if strange is None:
            return
        problem = f"{base_model} has no {strange} of the shape {shapes[strange]}. Export it with `save_pretrained`."
    raise OpsError(
        f"{config_file} describes a model of type {config['model_type']!r}, and the merge does not know what its "
        f"weights are called on disk. {problem}"
    )
