"""How each family of models names its weights on disk, where transformers 5 names them otherwise in memory.

A trainer saves the names in memory, and vLLM and transformers 4 read those on disk. Merging imports no transformers, so
the rules are listed here, and a test holds each model type to what `save_pretrained` does.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

FUSED_GATE_UP, FUSED_DOWN = ".experts.gate_up_proj", ".experts.down_proj"

_ROUTER_BIASES = ("e_score_correction_bias", "expert_bias")


@dataclass(frozen=True)
class Family:
    renames: tuple[tuple[str, str], ...] = ()  # patterns and their replacements. They leave a name on disk as it is
    experts: tuple[str, ...] = ()  # what each expert's gate, up and down projections are called, if saved one by one
    fused_experts_load: bool = False  # vLLM reads them fused too, as their makers publish them
    experts_transposed: bool = False  # they stay fused, but are saved as (experts, inputs, outputs)
    float32: tuple[str, ...] = ()  # parts of the names that stay in float32 in a bfloat16 model

    def name_on_disk(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name

    def keeps_float32(self, name: str) -> bool:
        return any(part in name for part in (*self.float32, *_ROUTER_BIASES))


_PROJECTIONS, _NUMBERED = ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2")
_ROUTER = ("gate.weight",)
_SPARSE_BLOCK = (r"\.mlp\.", ".block_sparse_moe.")
_LLAVA = (
    (r"^model\.language_model\.", "language_model.model."),
    (r"^lm_head\.", "language_model.lm_head."),
    (r"^model\.(vision_tower|multi_modal_projector|image_newline)\b", r"\1"),
)
# `save_pretrained` restores this level only for a model that was loaded with it, as every published one is. Without
# it vLLM cannot load the model, and transformers 4 gives it a random vision tower.
_CLIP_TOWER = (r"\bvision_tower\.(?=embeddings|encoder|head|post_layernorm|pre_layrnorm)", "vision_tower.vision_model.")

_FAMILIES = {
    """
    apertus arcee bamba bitnet bloom codegen cohere cohere2 cwm diffllama ernie4_5 exaone4 falcon falcon_h1
    falcon_mamba gemma gemma2 gemma3_text gemma4_text glm glm4 gpt2 gpt_bigcode gpt_neo gpt_oss gptj granite helium
    hunyuan_v1_dense hyperclovax jais2 lfm2 llama llama4_text mamba mamba2 minicpm3 ministral ministral3 mistral
    nanochat nemotron olmo olmo2 olmo3 opt persimmon phi phi3 qwen2 qwen3 qwen3_5_text qwen4_text seed_oss smollm3
    stablelm starcoder2 vaultgemma youtu
    exaone4_5 gemma4 glm46v glm4v idefics3 llama4 qwen3_5 qwen3_vl qwen4 smolvlm
    """: Family(),
    "afmoe cohere2_moe flex_olmo hunyuan_v1_moe jamba longcat_flash mellum olmoe qwen2_moe qwen3_moe qwen3_next": (
        Family(experts=_PROJECTIONS)
    ),
    "qwen3_5_moe qwen3_5_moe_text qwen4_moe qwen4_moe_text": Family(experts=_PROJECTIONS, fused_experts_load=True),
    "deepseek_v2 deepseek_v3 deepseek_v32 dots1 glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa solar_open": Family(
        experts=_PROJECTIONS, float32=_ROUTER
    ),
    "ernie4_5_moe": Family(((r"\.gate\.moe_statics\.", ".moe_statics."),), _PROJECTIONS, float32=_ROUTER),
    "exaone_moe": Family(((r"\.gate\.e_score", ".e_score"),), _PROJECTIONS, float32=_ROUTER),
    "minimax minimax_m2 mixtral": Family((_SPARSE_BLOCK,), _NUMBERED),
    "phimoe": Family(((r"\.mlp\.router\.", ".mlp.gate."), _SPARSE_BLOCK), _NUMBERED),
    "granitemoe granitemoehybrid granitemoeshared": Family(
        (
            (r"\.experts\.gate_up_proj$", ".input_linear.weight"),
            (r"\.experts\.down_proj$", ".output_linear.weight"),
            (r"\.router\.weight$", ".router.layer.weight"),
        )
    ),
    "gpt_neox": Family(((r"^lm_head\.", "embed_out."),)),
    "qwen2_vl qwen2_5_vl": Family(((r"^model\.language_model\.", "model."), (r"^model\.visual\.", "visual."))),
    "qwen3_vl_moe": Family(experts_transposed=True),
    "internvl mistral3": Family(_LLAVA),
    "gemma3 llava llava_next llava_onevision paligemma": Family((*_LLAVA, _CLIP_TOWER)),
}
FAMILIES = {model_type: family for names, family in _FAMILIES.items() for model_type in names.split()}

# transformers renames the weights of these too, in ways that have no rules here.
_WITHOUT_RULES = """
    aria aria_text axk1 axk2 bailing_hybrid beam cosmos3_edge cosmos3_omni deepseek_v4 dory dots3_note
    dots3_note_text ergo ernie4_5_vl_moe evolla flint fuyu glm5_next got_ocr2 hrm_text hy_v3 hy_v4 hy_v4_vl
    hyperclovax_vision_v2 inkling2 inkling2_loop inkling2_loop_text inkling2_text inkling_mm_model kimi_k25
    kimi_linear kolibri1 kolibri1_1 laguna lara_mini lfm3 lfm3_vl llava_next_video llava_onevision1_5 mimo_v2_flash
    minicpm5_moe minimax_m3_vl mistral_large4 mllama molmo2 molmo3 nemotron_h nemotron_h_omni olmo_hybrid ovis2_5
    paddleocr_vl pi0 pi05 qianfan_ocr qwen2_5_omni_thinker qwen3_omni_moe_thinker step3p7 t5gemma2 unlimited_ocr
    video_llava vipllava vision-encoder-decoder
"""
RENAMED_WITHOUT_RULES = frozenset(_WITHOUT_RULES.split())


def text_config(config: Mapping[str, Any]) -> Any:
    """Return the language model's part of a config, which a vision model nests."""
    return nested if isinstance(nested := config.get("text_config"), dict) else config


def family_of(config: Mapping[str, Any]) -> Family | None:
    """Return the rules for a model, or None if they are not known."""
    family = FAMILIES.get(str(config.get("model_type")))
    inner = FAMILIES.get(str(text_config(config).get("model_type")))
    # LLaVA and its like take any language model, and their rules are only for one that needs none of its own.
    return None if family and inner not in (None, Family(), family) else family


def is_tied(config: Mapping[str, Any]) -> bool | None:
    """Whether a config ties the head to the embedding. None if it leaves that to its class."""
    stated = [part["tie_word_embeddings"] for part in (config, text_config(config)) if "tie_word_embeddings" in part]
    return any(stated) if stated else None
