"""Turn torchtitan's own Llama 3 and Qwen3 into transformers' models. Its checkpoints hold no config."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.element_types import ELEMENT_TYPES
from trinity_ops.stages.merge import layout, values
from trinity_ops.stages.merge.shards import Weight

_MODEL_TYPES = ("llama", "qwen3", "qwen3_moe")
_PROJECTIONS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_OUTSIDE_LAYERS = {
    "tok_embeddings.weight": "model.embed_tokens.weight",
    "norm.weight": "model.norm.weight",
    "output.weight": "lm_head.weight",
    "lm_head.weight": "lm_head.weight",
}
_IN_A_LAYER = {
    "attention_norm.weight": "input_layernorm.weight",
    "ffn_norm.weight": "post_attention_layernorm.weight",
    "moe.router.gate.weight": "mlp.gate.weight",
    **{f"attention.w{part}.weight": f"self_attn.{part}_proj.weight" for part in "qkvo"},
    **{f"attention.qkv_linear.w{part}.weight": f"self_attn.{part}_proj.weight" for part in "qkv"},
    **{f"attention.{part}_norm.weight": f"self_attn.{part}_norm.weight" for part in "qk"},
    **{f"feed_forward.{theirs}.weight": f"mlp.{ours}.weight" for theirs, ours in _PROJECTIONS.items()},
    **{f"moe.experts.{theirs}": f"mlp.experts.stacked_{ours}" for theirs, ours in _PROJECTIONS.items()},
}
_LAYER = re.compile(r"(layers\.\d+)\.(.+)")
_NOT_WEIGHTS = ("freqs_cis", "rope_cache", ".tokens_per_expert", ".expert_bias")


def as_transformers(stored: dict[str, Weight], config: dict[str, Any], folder: Path) -> dict[str, Weight]:
    """Return torchtitan's weights under transformers' names, and any other trainer's as they are."""
    if "tok_embeddings.weight" not in stored:
        return stored
    if config.get("model_type") not in _MODEL_TYPES:
        raise OpsError(
            f"{folder} has torchtitan's names, and the config is of type {config.get('model_type')!r}. The merge reads "
            f"its {', '.join(_MODEL_TYPES)}. torchtitan's convert_to_hf.py converts the others."
        )
    for name, weight in stored.items():
        blocks = values.blocks(name, weight, ELEMENT_TYPES["float32"]) if name.endswith(".expert_bias") else ()
        if any(block.any() for block in blocks):
            raise OpsError(f"{folder} routes by {name}, for which transformers' model has no place.")
    kept = {name: weight for name, weight in stored.items() if not name.endswith(_NOT_WEIGHTS)}
    weights = layout.renamed(kept, lambda name: _name(name, folder))
    for name, weight in weights.items():
        module, stacked, projection = name.partition(".stacked_")
        if stacked:
            weights[name] = layout.split_experts(module, weight, (projection,))
        elif config["model_type"] == "llama" and name.endswith((".q_proj.weight", ".k_proj.weight")):
            weights[name] = _with_halves_apart(name, weight, config)
    return weights


def _name(name: str, folder: Path) -> str:
    if name in _OUTSIDE_LAYERS:
        return _OUTSIDE_LAYERS[name]
    if (match := _LAYER.fullmatch(name)) and match[2] in _IN_A_LAYER:
        return f"model.{match[1]}.{_IN_A_LAYER[match[2]]}"
    raise OpsError(
        f"{folder} has {name}, which the merge does not know. Convert it with torchtitan's convert_to_hf.py."
    )


def _with_halves_apart(name: str, weight: Weight, config: dict[str, Any]) -> Weight:
    """Reorder each head's rows. torchtitan's Llama rotates neighbours, and transformers' pairs the head's halves."""
    heads = config.get("num_attention_heads")
    if ".k_proj." in name:
        heads = config.get("num_key_value_heads") or heads
    if not (isinstance(heads, int) and heads > 0 and len(weight.shape) == 2 and weight.shape[0] % (2 * heads) == 0):
        raise OpsError(f"The config's {heads} heads do not fit {name}, of the shape {weight.shape}.")
    return replace(weight, swap=(weight.shape[0] // heads // 2, 2, weight.shape[1]))
