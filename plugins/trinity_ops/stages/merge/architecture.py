"""Make a model's config true to its weights, and refuse one that describes another model."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import FUSED_DOWN, is_tied, text_config
from trinity_ops.stages.merge.shards import Shape, Weight, saved_shapes

VALUE_HEAD = "score.weight"

_TOKENS = "embed_tokens.weight"
_DECODERS = ("model.", "model.language_model.", "language_model.model.", "model.text_model.")
_EMBEDDINGS = (
    *(decoder + _TOKENS for decoder in (*_DECODERS, "model.decoder.")),
    *("transformer.wte.weight", "transformer.word_embeddings.weight", "backbone.embeddings.weight"),
)
_KNOWN_IN_FULL = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
_EXPERT = re.compile(r"(.+\.experts)\.(\d+)\.(?:down_proj|w2)\.weight")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_VISION_LAYER = re.compile(r"(?:^|\.)(?:visual\.blocks|vision_model\.encoder\.layers)\.(\d+)\.")
_VISION_WIDTH = re.compile(_VISION_LAYER.pattern + r"(?:layer_)?norm1\.weight")
_VISION_INNER = re.compile(_VISION_LAYER.pattern + r"mlp\.(?:up_proj|linear_fc1|fc1)\.bias")
_VISION_PATCH = re.compile(r"(?:visual\.patch_embed\.proj|vision_model\.embeddings\.patch_embedding)\.weight")
_VISION_OUTPUT = re.compile(r"visual\.merger\.(?:mlp\.2|linear_fc2)\.bias")

ExpectedShape = Shape | None  # None for a weight that must not be there


def embedding_name(names: Collection[str]) -> str | None:
    return next((name for name in _EMBEDDINGS if name in names), None)


def head_name(embedding: str) -> str:
    return "language_model.lm_head.weight" if embedding.startswith("language_model.") else "lm_head.weight"


def fit_config_to_weights(config: dict[str, Any], weights: dict[str, Weight], config_file: Path) -> None:
    """Mend the model's class and a tied head, in place. Refuse a config whose sizes are not the weights'."""
    try:
        if config.get("architectures"):  # FSDP2 gives the model a class of its own
            config["architectures"] = [name.removeprefix("FSDP") for name in config["architectures"]]
        if VALUE_HEAD in weights:
            _describe_critic(config, weights)
        elif embedding := embedding_name(weights):
            _tie_head(config, weights, embedding)
        misfit = next(_misfits(config, saved_shapes(weights)), None)
    except (KeyError, TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        misfit = f"it has no valid class or sizes ({error!r})"
    if misfit:
        raise OpsError(f"{config_file} does not fit the weights: {misfit}.")


def _tie_head(config: dict[str, Any], weights: dict[str, Weight], embedding: str) -> None:
    """Drop a tied head, which is saved twice. If it is no copy, untie it: vLLM would drop it all the same."""
    head, tied = head_name(embedding), is_tied(config)
    if head in weights and tied is not False:
        tied = weights[head] is weights[embedding] or weights[head].content() == weights[embedding].content()
        if tied:
            del weights[head]
    if tied is not None:  # transformers 4 reads it from a vision model's text part, and 5 from the top
        config["tie_word_embeddings"] = text_config(config)["tie_word_embeddings"] = tied


def _describe_critic(config: dict[str, Any], weights: dict[str, Weight]) -> None:
    """Give a critic's config its own class. verl leaves the base model's there."""
    config["architectures"] = [
        re.sub("For(CausalLM|ConditionalGeneration)", "ForTokenClassification", name)
        for name in config.get("architectures") or ()
    ]
    labels = [f"LABEL_{number}" for number in range(weights[VALUE_HEAD].shape[0])]
    config["id2label"] = {str(number): label for number, label in enumerate(labels)}
    config["label2id"] = {label: number for number, label in enumerate(labels)}


def _misfits(config: dict[str, Any], shapes: dict[str, Shape]) -> Iterator[str]:
    yield from _decoder_misfits(config, shapes)
    yield from _expert_misfits(text_config(config), shapes)
    if vision := config.get("vision_config"):
        yield from _vision_misfits(vision, shapes)


def _decoder_misfits(config: dict[str, Any], shapes: dict[str, Shape]) -> Iterator[str]:
    """Any decoder has its embedding and its depth checked, and the common ones every weight."""
    text, in_full = text_config(config), config.get("model_type") in _KNOWN_IN_FULL
    decoder = next((prefix for prefix in _DECODERS if prefix + _TOKENS in shapes), _DECODERS[0])
    embedding = decoder + _TOKENS
    if not in_full and not (embedding in shapes and "hidden_size" in text):
        return
    layer_name = re.compile(re.escape(decoder) + r"layers\.(\d+)\.")
    layers = len({match[1] for name in shapes if (match := layer_name.match(name))})
    # A published config may leave a size to its class, and its weights may end with layers that predict ahead.
    depth = text["num_hidden_layers"] if in_full else text.get("num_hidden_layers", layers)
    if layers not in (depth, depth + (text.get("num_nextn_predict_layers") or 0)):
        yield f"it has {depth} layers, and they have {layers}"
    vocabulary = text["vocab_size"] if in_full else text.get("vocab_size", shapes[embedding][0])
    expected: dict[str, ExpectedShape] = {embedding: (vocabulary, text["hidden_size"])}
    if head_name(embedding) in shapes or (is_tied(config) is False and VALUE_HEAD not in shapes):
        expected[head_name(embedding)] = expected[embedding]
    if in_full:
        expected[f"{decoder}norm.weight"] = (text["hidden_size"],)
        for number in range(layers):
            prefix = f"{decoder}layers.{number}."
            layer = _layer_shapes(config["model_type"], text, sparse=f"{prefix}mlp.gate.weight" in shapes)
            expected |= {prefix + name: shape for name, shape in layer.items()}
    for name, shape in expected.items():
        if shapes.get(name) != shape:
            yield f"it makes {name} {shape or 'absent'}, and they have it {shapes.get(name) or 'absent'}"


def _layer_shapes(model_type: str, text: dict[str, Any], sparse: bool) -> dict[str, ExpectedShape]:
    hidden, heads = text["hidden_size"], text["num_attention_heads"]
    head = text.get("head_dim") or hidden // heads
    queries, keys = heads * head, (text.get("num_key_value_heads") or heads) * head
    biased = model_type.startswith("qwen2") or text.get("attention_bias")
    sparse = sparse and model_type == "qwen3_moe"
    mlp, inner = ("mlp.experts.0", text["moe_intermediate_size"]) if sparse else ("mlp", text["intermediate_size"])
    return {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.q_proj.weight": (queries, hidden),
        "self_attn.q_proj.bias": (queries,) if biased else None,
        "self_attn.q_norm.weight": (head,) if model_type.startswith("qwen3") else None,
        "self_attn.k_proj.weight": (keys, hidden),
        "self_attn.v_proj.weight": (keys, hidden),
        "self_attn.o_proj.weight": (hidden, queries),
        f"{mlp}.gate_proj.weight": (inner, hidden),
        f"{mlp}.up_proj.weight": (inner, hidden),
        f"{mlp}.down_proj.weight": (hidden, inner),
    }


def _expert_misfits(text: dict[str, Any], shapes: dict[str, Shape]) -> Iterator[str]:
    stated = next((text[key] for key in _EXPERT_COUNTS if isinstance(text.get(key), int)), None)
    counts = Counter(match[1] for name in shapes if (match := _EXPERT.fullmatch(name)))
    counts.update({name: shape[0] for name, shape in shapes.items() if name.endswith(FUSED_DOWN)})
    for module, count in counts.items():
        if stated is not None and count not in (stated, stated + (text.get("zero_expert_num") or 0)):
            yield f"it has {stated} experts, and {module} has {count}"


def _vision_misfits(vision: dict[str, Any], shapes: dict[str, Shape]) -> Iterator[str]:
    """Check the towers of Qwen, GLM, CLIP and SigLIP, in the sizes that the config states."""
    layers = len({match[1] for name in shapes if (match := _VISION_LAYER.search(name))})
    depth = vision.get("depth", vision.get("num_hidden_layers", layers))
    if layers and layers != depth:
        yield f"its vision tower has {depth} layers, and theirs has {layers}"
    width, output = ("embed_dim", "hidden_size") if "embed_dim" in vision else ("hidden_size", "out_hidden_size")
    sizes = {width: _VISION_WIDTH, output: _VISION_OUTPUT, "intermediate_size": _VISION_INNER}
    for key, pattern in (sizes | {"patch_size": _VISION_PATCH}).items():
        name = next(filter(pattern.search, shapes), None)
        is_flat = key == "patch_size" and name and len(shapes[name]) < 4  # a linear layer over whole patches
        if name and not is_flat and isinstance(vision.get(key), int) and shapes[name][-1] != vision[key]:
            yield f"its vision tower has a {key} of {vision[key]}, and they have {name} {shapes[name]}"
