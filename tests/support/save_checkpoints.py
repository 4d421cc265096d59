"""Write real FSDP checkpoints in verl's layout, each with its true weights: python -m ... OUT [LAYOUT ...]."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Shard, parallel

from tests.support.models import qwen_moe_1b, tiny_qwen


@dataclass(frozen=True)
class Layout:
    mesh: dict[str, int]
    style: str = "fsdp2"
    tied: bool = True
    critic: bool = False
    odd_tensors: bool = False
    lora: dict | None = None
    sizes: dict | None = None
    large_moe: bool = False


LORA = {"r": 3, "lora_alpha": 7, "target_modules": "all-linear"}
LAYOUTS = {
    "one-rank": Layout({"fsdp": 1}),
    "uneven": Layout({"fsdp": 3}, odd_tensors=True),
    "untied": Layout({"fsdp": 2}, tied=False),
    "columns": Layout({"fsdp": 2}, "fsdp2-columns"),
    "hsdp": Layout({"ddp": 2, "fsdp": 2}),
    "tensor-parallel": Layout({"fsdp": 2, "tp": 2}),
    "fsdp1": Layout({"fsdp": 3}, "fsdp1"),
    "fsdp1-one-rank": Layout({"fsdp": 1}, "fsdp1"),
    "fsdp1-hsdp": Layout({"ddp": 2, "fsdp": 2}, "fsdp1"),
    "sharded-tensor": Layout({"fsdp": 3}, "fsdp1-without-mesh", odd_tensors=True),
    "critic": Layout({"fsdp": 2}, critic=True),
}
LORA_LAYOUTS = {
    "lora": Layout({"fsdp": 4}, lora=LORA),
    "lora-fsdp1": Layout({"fsdp": 2}, "fsdp1", lora=LORA),
    "lora-critic": Layout(
        {"fsdp": 2}, critic=True, lora=LORA | {"task_type": "TOKEN_CLS", "target_modules": ["q_proj"]}
    ),
    "lora-embedding": Layout(
        {"fsdp": 2}, tied=False, lora=LORA | {"use_rslora": True, "target_modules": ["embed_tokens", "lm_head"]}
    ),
}


def qwen_sizes(hidden, inner, layers, heads):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": 2, "vocabulary": 151936}


FULL_SIZE = {
    f"{name}{style.removeprefix('fsdp2')}": Layout({"fsdp": 4}, style, sizes=sizes)
    for name, sizes in (("0.5b", qwen_sizes(896, 4864, 24, 14)), ("1.5b", qwen_sizes(1536, 8960, 28, 12)))
    for style in ("fsdp2", "fsdp2-columns")
} | {"moe-1b": Layout({"fsdp": 4}, large_moe=True)}


def by_columns(parameter):
    return Shard(1) if parameter.dim() == 2 and parameter.shape[1] % 4 == 0 else Shard(0)


def shard(model, layout):
    layers = [module for module in model.modules() if type(module).__name__.endswith("DecoderLayer")]
    mesh = init_device_mesh("cpu", tuple(layout.mesh.values()), mesh_dim_names=tuple(layout.mesh))
    if layout.style.startswith("fsdp1"):
        model = fsdp.FullyShardedDataParallel(
            model,
            auto_wrap_policy=ModuleWrapPolicy({type(layers[0])}),
            sharding_strategy=fsdp.ShardingStrategy["HYBRID_SHARD" if "ddp" in layout.mesh else "FULL_SHARD"],
            device_id=torch.device("cpu"),
            device_mesh=mesh if layout.style == "fsdp1" else None,
            use_orig_params=bool(layout.lora),
        )
        kind = fsdp.StateDictType["SHARDED_STATE_DICT" if mesh.size() > 1 else "FULL_STATE_DICT"]
        model.set_state_dict_type(model, kind)
        return model
    if "tp" in layout.mesh:
        for layer in layers:
            plan = {"mlp.up_proj": parallel.ColwiseParallel(), "mlp.down_proj": parallel.RowwiseParallel()}
            parallel.parallelize_module(layer, mesh["tp"], plan)
        mesh = mesh["fsdp"]
    for module in (*layers, model):
        fsdp.fully_shard(module, mesh=mesh, shard_placement_fn=by_columns if "columns" in layout.style else None)
    return model


def save_rank(rank, ranks, model, layout, folder):
    dist.init_process_group("gloo", f"file://{folder.parent}/rendezvous", world_size=ranks, rank=rank)
    state, name = shard(model, layout).state_dict(), f"model_world_size_{ranks}_rank_{rank}.pt"
    torch.save(state, folder / name)
    if layout.lora:
        torch.save(
            {key: value for key, value in state.items() if "lora_" in key}, folder.parents[1] / "adapters" / name
        )
    dist.barrier()
    dist.destroy_process_group()


def with_adapters(model, settings, folder):
    import peft

    model.save_pretrained(folder.parents[1] / "base")
    (folder.parents[1] / "base/tokenizer.json").write_text("{}")
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.1)
    for each in (folder, folder.parents[1] / "adapters"):
        (each / "lora_adapter").mkdir(parents=True)
        name = "lora_adapter/adapter_config.json" if "use_rslora" in settings else "lora_train_meta.json"
        (each / name).write_text(json.dumps(settings))
    return model


def save(root, layout):
    folder = root / "global_step_1" / ("critic" if layout.critic else "actor")
    sizes = {"vocabulary": 5003} | (layout.sizes or {})
    model = qwen_moe_1b() if layout.large_moe else tiny_qwen(**sizes, tied=layout.tied, critic=layout.critic)
    if layout.odd_tensors:
        model.register_parameter("fewer_rows_than_ranks", torch.nn.Parameter(torch.randn(2, 3)))
        model.register_parameter("equal_shards", torch.nn.Parameter(torch.ones(9)))
        model.register_buffer("integer_scalar", torch.tensor(2**40 + 1))
    model.config.save_pretrained(folder / "huggingface")
    (folder / "huggingface" / "tokenizer.json").write_text("{}")
    if layout.lora:
        model = with_adapters(model, layout.lora, folder)
    ranks = torch.Size(layout.mesh.values()).numel()
    torch.multiprocessing.start_processes(save_rank, (ranks, model, layout, folder), ranks, start_method="fork")
    if not (layout.sizes or layout.large_moe):
        truth = (model.merge_and_unload() if layout.lora else model).state_dict()
        save_file({name: weight.clone() for name, weight in truth.items()}, root / "truth.safetensors")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # a thread pool would not survive the fork
    for name in sys.argv[2:] or LAYOUTS | LORA_LAYOUTS:
        save(Path(sys.argv[1], name), (LAYOUTS | LORA_LAYOUTS | FULL_SIZE)[name])
