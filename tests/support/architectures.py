"""Write tiny real checkpoints of many architectures and trainers: python -m ... OUT [CASE ...].

OUT/<case>/run is the checkpoint. `original/` is what `save_pretrained` writes for the model, with any adapter folded in
by PEFT, and `logits.safetensors` has its logits for `TOKENS`.
"""

import copy
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import peft
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers as hf
from safetensors.torch import save_file
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard

from tests.support.command import DATA
from tests.support.load_merged import TOKENS
from trinity_ops.stages.merge.merge import merge

TOKENIZER = DATA / "checkpoints/torch213-fsdp2/global_step_1/actor/huggingface"
SIZES = {"vocab_size": 384, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
EXPERTS = {"head_dim": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
THETA = {"rope_type": "default", "rope_theta": 1e6}
VISION_TOKENS = {"image_token_id": 380, "video_token_id": 381, "vision_start_token_id": 382, "vision_end_token_id": 383}
TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 16, "patch_size": 2}
FUSED = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


def randomised(model, only=""):
    for name, parameter in model.named_parameters():
        if only in name:
            torch.nn.init.normal_(parameter, 1.0 if "norm" in name else 0.0, 0.25)
    return model.eval()


def build(kind, **settings):
    torch.manual_seed(0)
    return randomised(kind(kind.config_class(architectures=[kind.__name__], **copy.deepcopy(settings))))


def qwen2(kind=hf.Qwen2ForCausalLM, **settings):
    return build(kind, **SIZES, tie_word_embeddings=True, **settings)


def llama():
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return build(hf.LlamaForCausalLM, **SIZES, rope_parameters=rope | {"original_max_position_embeddings": 16})


def phi3():
    rope = {"rope_type": "longrope", "rope_theta": 1e5, "short_factor": [1.5, 2.0], "long_factor": [3.0, 4.0]}
    lengths = {"original_max_position_embeddings": 32, "max_position_embeddings": 128}
    return build(hf.Phi3ForCausalLM, **SIZES, **lengths, rope_parameters=rope | {"partial_rotary_factor": 0.5})


def moe(**settings):
    return build(hf.Qwen3MoeForCausalLM, **SIZES | EXPERTS | settings, num_experts=4, rope_parameters=THETA)


def mixtral():
    return build(hf.MixtralForCausalLM, **SIZES, num_local_experts=3)


def gpt_oss():
    return build(hf.GptOssForCausalLM, **SIZES | {"intermediate_size": 16}, head_dim=8, num_local_experts=4)


def glm4_moe():
    """Only the routers can lose anything in bfloat16."""
    model = build(hf.Glm4MoeForCausalLM, **SIZES, **EXPERTS, n_routed_experts=8, first_k_dense_replace=1)
    for name, parameter in model.named_parameters():
        if not name.endswith("mlp.gate.weight"):
            parameter.data = parameter.data.bfloat16().float()
    model.model.layers[1].mlp.gate.e_score_correction_bias.copy_(20 + torch.rand(8) * 0.12)
    return model


def qwen3_5():
    linear = {"key_head_dim": 4, "value_head_dim": 4, "num_key_heads": 2, "num_value_heads": 2}
    linear = {f"linear_{key}": size for key, size in linear.items()}
    return build(
        hf.Qwen3_5ForCausalLM, **SIZES, **linear, head_dim=8, layer_types=["linear_attention", "full_attention"]
    )


def qwen_vl(kind, tower, tied=True, **text):
    text = SIZES | {"rope_parameters": THETA | {"mrope_section": [2, 1, 1]}} | text
    return build(kind, text_config=text, vision_config=TOWER | tower, tie_word_embeddings=tied, **VISION_TOKENS)


def qwen25_vl():
    return qwen_vl(hf.Qwen2_5_VLForConditionalGeneration, {"fullatt_block_indexes": [0]})


def qwen3_vl(kind=hf.Qwen3VLForConditionalGeneration, **settings):
    return qwen_vl(kind, {"num_position_embeddings": 4, "deepstack_visual_indexes": [0]}, **{"head_dim": 8} | settings)


def qwen3_vl_moe():
    experts = EXPERTS | {"num_experts": 4, "moe_intermediate_size": 12}
    return qwen3_vl(hf.Qwen3VLMoeForConditionalGeneration, tied=False, **experts)


def gemma3():
    rope = {"full_attention": {"rope_type": "linear", "rope_theta": 5e5, "factor": 8.0}}
    rope["sliding_attention"] = {"rope_type": "default", "rope_theta": 100.0}
    text = SIZES | {"head_dim": 8, "layer_types": list(rope), "rope_parameters": rope, "query_pre_attn_scalar": 8}
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    tower |= {"image_size": 8, "patch_size": 2}
    tokens = {"mm_tokens_per_image": 4, "image_token_index": 380, "boi_token_index": 381, "eoi_token_index": 382}
    return build(hf.Gemma3ForConditionalGeneration, text_config=text, vision_config=tower, **tokens)


def resized(model):
    model.resize_token_embeddings(391, mean_resizing=False)
    return model


def with_value_head(model):
    """trl's wrapper gives the language model's own names, and `v_head.summary`."""
    model.v_head = torch.nn.ModuleDict({"summary": torch.nn.Linear(16, 1)})
    return model


def with_activation_checkpoints(model):
    apply_activation_checkpointing(model, check_fn=lambda module: type(module).__name__.endswith("MLP"))


def torchtitan_state(model):
    """Return the state of torchtitan's own Llama 3 or Qwen3, as its adapters derive it from transformers' weights."""
    names = {"model.": "", "embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn": "attention"}
    names |= {"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"}
    names |= {"mlp.gate.": "moe.router.gate.", "mlp.experts": "moe.experts", "mlp": "feed_forward"}
    names |= {"gate_proj": "w1", "down_proj": "w2", ".up_proj": ".w3"} | {f"{x}_proj": f"w{x}" for x in "qkvo"}
    state = {"freqs_cis": torch.ones(4, 4)}
    for name, weight in model.state_dict().items():
        for theirs, titans in names.items():
            name = name.replace(theirs, titans)
        if name.endswith("gate_up_proj"):
            module = name.removesuffix(".experts.gate_up_proj")
            gate, up = weight.chunk(2, dim=1)
            state |= {f"{module}.experts.w1": gate.contiguous(), f"{module}.experts.w3": up.contiguous()}
            state[f"{module}.expert_bias"] = torch.zeros(len(weight))
        elif model.config.model_type == "llama" and name.endswith(("wq.weight", "wk.weight")):
            state[name] = weight.view(-1, 2, model.config.head_dim // 2, 16).transpose(1, 2).reshape(weight.shape)
        else:
            state[name] = weight
    return state


@dataclass(frozen=True)
class Case:
    model: Callable
    trainer: str = "verl"
    folder: str = "global_step_1/actor"
    lora: dict | None = None
    adapters_only: bool = False
    prepare: Callable | None = None  # what the trainer does to the model
    compiled: bool = False
    by_columns: bool = False
    stale: Callable | None = None  # the model whose config is saved
    config: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    dtype: str = "keep"

    @property
    def needs_base(self):
        return self.adapters_only or self.trainer == "torchtitan"


ALL_LINEAR, ATTENTION = {"target_modules": "all-linear"}, {"target_modules": ["q_proj", "v_proj"]}
PARAMETERS = {"target_modules": ["q_proj"], "target_parameters": FUSED}
YARN = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, "original_max_position_embeddings": 8192}
REMOTE_CODE = {
    "modeling_mine.py": "from .parts import Base\nclass Mine(Base): pass\n",
    "parts.py": "from transformers import Qwen2ForCausalLM as Base\n",
}
PROCESSOR = {"preprocessor_config.json": '{"image_processor_type": "Qwen2VLImageProcessor"}'}
PROCESSOR |= {"video_preprocessor_config.json": "{}", "chat_template.json": '{"chat_template": "x"}'}
CASES = {
    "rope_theta": Case(lambda: qwen2(rope_parameters=THETA)),
    "yarn": Case(lambda: qwen2(rope_parameters=YARN)),
    "llama3": Case(llama),
    "phi3": Case(phi3),
    "qwen3_moe": Case(moe),
    "qwen3_moe_by_columns": Case(moe, by_columns=True),
    "mixtral": Case(mixtral),
    "gpt_oss": Case(gpt_oss),
    "glm4_moe_fp32_bias": Case(glm4_moe, dtype="bfloat16"),
    "qwen3_5": Case(qwen3_5),
    "qwen25_vl": Case(qwen25_vl, files=PROCESSOR),
    "qwen3_vl": Case(qwen3_vl),
    "qwen3_vl_moe": Case(qwen3_vl_moe),
    "gemma3": Case(gemma3),
    "vl_lora": Case(qwen25_vl, lora=ALL_LINEAR),
    "vl_lora_convolution": Case(qwen25_vl, lora={"target_modules": ["proj"]}, adapters_only=True),
    "vl_lora_only": Case(qwen25_vl, lora=ATTENTION, adapters_only=True),
    "gemma3_lora_only": Case(gemma3, lora=ATTENTION, adapters_only=True),
    "moe_lora_attention_only": Case(moe, lora=ATTENTION, adapters_only=True),
    "moe_lora_all_linear": Case(moe, lora=ALL_LINEAR),
    "moe_lora_experts": Case(moe, lora=PARAMETERS),
    "mixtral_lora_only": Case(mixtral, lora=ALL_LINEAR, adapters_only=True),
    "gpt_oss_lora": Case(gpt_oss, lora=PARAMETERS),
    "vl_moe_lora": Case(qwen3_vl_moe, lora=PARAMETERS),
    "generation_config": Case(qwen2, files={"generation_config.json": '{"eos_token_id": [2, 7], "do_sample": true}'}),
    "remote_code": Case(
        qwen2,
        config={"auto_map": {"AutoModelForCausalLM": "modeling_mine.Mine"}, "architectures": ["Mine"]},
        files=REMOTE_CODE,
    ),
    "compiled": Case(qwen2, compiled=True),
    "compiled_moe": Case(moe, compiled=True),
    "activation_wrapper": Case(qwen2, prepare=with_activation_checkpoints),
    "resized": Case(lambda: resized(qwen2())),
    "resized_stale": Case(lambda: resized(qwen2()), stale=qwen2),
    "resized_stale_vl": Case(lambda: resized(qwen25_vl()), stale=qwen25_vl),
    "fsdp_class_name": Case(qwen2, config={"architectures": ["FSDPQwen2ForCausalLM"]}),
    "skyrl": Case(qwen2, folder="global_step_1/policy"),
    "dcp": Case(qwen2, "dcp", "step_1/policy/weights"),
    "nemo_rl": Case(moe, "nemo_rl", "step_1/policy/weights"),
    "torchtitan_llama": Case(llama, "torchtitan", "checkpoint/step-1"),
    "torchtitan_moe": Case(moe, "torchtitan", "checkpoint/step-1"),
    "reward_model": Case(lambda: qwen2(hf.Qwen2ForSequenceClassification, num_labels=1), folder="global_step_1/critic"),
    "trl_value_head": Case(lambda: with_value_head(qwen25_vl()), folder="global_step_1/critic"),
}


REFUSED = ("resized_stale", "resized_stale_vl")
MERGED = [name for name in CASES if name not in REFUSED]


def merge_case(cases, name, out, dtype=None):
    case, root = CASES[name], cases / name
    checkpoint = root / "run" / (case.folder if case.folder.endswith("critic") else "")
    return merge(checkpoint, out, dtype or case.dtype, str(root / "base") if case.needs_base else None)


def save_shards(rank, mesh, model, case, folder):
    if case.trainer == "torchtitan":
        state = {
            name: dist.tensor.distribute_tensor(weight, mesh, [Shard(0)]) if weight.dim() > 1 else weight
            for name, weight in torchtitan_state(model).items()
        }
        rest = {"optimizer": {"state": {"norm.weight": {"exp_avg": torch.ones(3)}}}, "dataloader": {"rank": b"x"}}
        dcp.save(state | rest | {"train_state": {"step": torch.tensor(1)}}, checkpoint_id=folder)
        return
    if case.prepare:
        case.prepare(model)
    placement = (lambda parameter: Shard(parameter.dim() - 1)) if case.by_columns else None
    for part in [*(module for module in model.modules() if type(module).__name__.endswith("DecoderLayer")), model]:
        fsdp.fully_shard(part, mesh=mesh, shard_placement_fn=placement)
    state = (torch.compile(model, backend="eager") if case.compiled else model).state_dict()
    if case.adapters_only:
        state = {name: weight for name, weight in state.items() if "lora_" in name}
    if case.trainer == "verl":
        torch.save(state, folder / f"model_world_size_2_rank_{rank}.pt")
    else:
        dcp.save({"model": state}, checkpoint_id=folder)


def save_ranks(rank, out, models):
    dist.init_process_group("gloo", f"file://{out}/rendezvous", world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("fsdp",))
    for name, model in models.items():
        save_shards(rank, mesh, model, CASES[name], out / name / "run" / CASES[name].folder)
    dist.barrier()
    dist.destroy_process_group()


def save_beside_the_shards(case, root, tokenizer):
    """Write all but the shards, and return the model as its trainer holds it."""
    model, folder = case.model(), root / "run" / case.folder
    folder.mkdir(parents=True)
    if case.needs_base or case.trainer == "nemo_rl":
        model.save_pretrained(root / "base")
        tokenizer.save_pretrained(root / "base")
    if case.trainer == "nemo_rl":
        tokenizer.save_pretrained(folder.with_name("tokenizer"))
        (root / "run/step_1/config.yaml").write_text(f"policy:\n  model_name: {root / 'base'}\n")
    elif case.trainer != "torchtitan":
        config = (case.stale() if case.stale else model).config
        tokenizer.save_pretrained(folder / "huggingface")
        files = {"config.json": json.dumps(json.loads(config.to_json_string()) | case.config), **case.files}
        for name, text in files.items():
            (folder / "huggingface" / name).write_text(text)
    if case.lora:
        settings = {"r": 2, "lora_alpha": 4, "task_type": "CAUSAL_LM"}
        model = randomised(peft.get_peft_model(model, peft.LoraConfig(**settings, **case.lora)), only="lora_")
        (folder / "lora_train_meta.json").write_text(json.dumps(settings))
    with torch.no_grad():
        save_file({"logits": model(input_ids=TOKENS).logits.contiguous()}, root / "logits.safetensors")
    (copy.deepcopy(model).merge_and_unload() if case.lora else model).save_pretrained(root / "original")
    return model


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # a thread pool would not survive the fork
    hf.logging.disable_progress_bar()
    out, tokenizer = Path(sys.argv[1]), hf.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    models = {name: save_beside_the_shards(CASES[name], out / name, tokenizer) for name in sys.argv[2:] or CASES}
    torch.multiprocessing.start_processes(save_ranks, (out, models), 2, start_method="fork")
