"""Restate the settings that transformers 5 saves, so that transformers 4 reads the same model from the same files."""

import json
from pathlib import Path
from typing import Any

from trinity_ops.base import models
from trinity_ops.base.families import text_config

_TOKENIZER_CONFIG = "tokenizer_config.json"
_ROPE_BY_LAYER = ("gemma3_text", "olmo3")  # of the models whose layers differ in it, those that transformers 4 has
_OUTSIDE_SCALING = ("rope_theta", "partial_rotary_factor")
_INFINITIES = ({"__float__": "Infinity"}, {"__float__": "-Infinity"})
_GRANITE_LAYERS = {"linear_attention": "mamba", "full_attention": "attention"}
_OLD_KEYS = {
    "qwen3_moe": {"num_experts": "num_local_experts"},
    "qwen3_vl_moe_text": {"num_experts": "num_local_experts"},
    "gpt_neox": {"rotary_emb_base": "rope_theta", "rotary_pct": "partial_rotary_factor"},
}
# transformers 4 has no class of the first name. It rebuilds the second from files and settings that 5 does not save.
_READ_AS_SAVED: dict[str, dict[str, str]] = {"TokenizersBackend": {}, "LlamaTokenizer": {"padding_side": "left"}}


def adapt_config(config: dict[str, Any]) -> None:
    """Add the old keys beside the new, in place. transformers 4 would take its class's defaults for them."""
    for key, part in config.items():
        if key.endswith("_config") and isinstance(part, dict):
            adapt_config(part)
        config[key] = [_plain_float(each) for each in part] if isinstance(part, list) else _plain_float(part)
    if isinstance(rope := config.get("rope_parameters"), dict):
        for key, value in _old_rope(rope, config).items():
            if config.get(key) is None:
                config[key] = value
    for old, new in _OLD_KEYS.get(str(config.get("model_type")), {}).items():
        if new in config:
            config.setdefault(old, config[new])
    if config.get("model_type") in ("qwen2_vl", "qwen2_5_vl") and config.get("architectures"):
        text_config(config)["architectures"] = config["architectures"]  # 4.57 answers from there, and vLLM asks
    if config.get("model_type") == "granitemoehybrid" and isinstance(kinds := config.get("layer_types"), list):
        config["layer_types"] = [_GRANITE_LAYERS.get(str(kind), kind) for kind in kinds]


def _plain_float(value: Any) -> Any:
    """Unwrap an infinity, such as Mamba's limit on its time step, which transformers 5 saves as an object."""
    return float(value["__float__"]) if value in _INFINITIES else value


def _old_rope(rope: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    full, sliding = rope.get("full_attention"), rope.get("sliding_attention")
    if config.get("model_type") in _ROPE_BY_LAYER and isinstance(full, dict):
        local = {}
        if config["model_type"] == "gemma3_text" and isinstance(sliding, dict) and "rope_theta" in sliding:
            local["rope_local_base_freq"] = sliding["rope_theta"]
        return _old_rope(full, config) | local
    if "rope_theta" not in rope:
        return {}
    old = {key: rope[key] for key in _OUTSIDE_SCALING if key in rope}
    scaling = {key: value for key, value in rope.items() if key not in _OUTSIDE_SCALING}
    if scaling.get("rope_type") == "axial":  # a vision tower's, which transformers 4 has built in
        return old
    if all(key in ("rope_type", "type") and value == "default" for key, value in scaling.items()):
        return old | {"rope_scaling": None}
    if config.get("model_type") == "phi3":  # it takes exactly three keys, and has the original length beside them
        scaling["type"] = scaling.pop("rope_type", "longrope")
        scaling.pop("original_max_position_embeddings", None)
    return old | {"rope_scaling": scaling}


def adapt_tokenizer(source: Path, made: Path) -> None:
    """Rewrite the settings of a tokenizer that transformers 5 saved, in terms that both versions have."""
    if not (source / _TOKENIZER_CONFIG).exists():
        return
    saved = models.read_settings(source / _TOKENIZER_CONFIG)
    settings = dict(saved)
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if named := settings.pop("model_specific_special_tokens", None):
        settings["extra_special_tokens"] = named
    defaults = _READ_AS_SAVED.get(str(settings.get("tokenizer_class")))
    if defaults is not None and settings.get("backend") == "tokenizers":
        settings = {"model_input_names": ["input_ids", "attention_mask"], **defaults, **settings}
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if settings != saved:
        (made / _TOKENIZER_CONFIG).write_text(json.dumps(settings, indent=2) + "\n")
