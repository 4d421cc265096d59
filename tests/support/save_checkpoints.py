"""Write real FSDP2 checkpoints in verl's layout, with the true weights: python -m ... OUT."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard

from tests.support.models import tiny_qwen


def by_columns(parameter):
    return Shard(1) if parameter.dim() == 2 and parameter.shape[1] % 2 == 0 else Shard(0)


# name: the mesh, whether the head is tied, and the axis to shard on
LAYOUTS = {
    "one-rank": ((1,), True, None),
    "uneven": ((3,), True, None),
    "untied": ((2,), False, None),
    "columns": ((2,), True, by_columns),
    "replicated": ((2, 2), True, None),
}


def save_rank(rank, model, mesh_shape, placement, actor):
    ranks = torch.Size(mesh_shape).numel()
    dist.init_process_group("gloo", f"file://{actor.parent}/rendezvous", world_size=ranks, rank=rank)
    mesh = init_device_mesh("cpu", mesh_shape, mesh_dim_names=("ddp", "fsdp")[-len(mesh_shape) :])
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, shard_placement_fn=placement)
    torch.save(model.state_dict(), actor / f"model_world_size_{ranks}_rank_{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # a thread pool would not survive the fork
    for name, (mesh_shape, tied, placement) in LAYOUTS.items():
        actor = Path(sys.argv[1], name, "global_step_1", "actor")
        model = tiny_qwen(vocabulary=5003, tied=tied)
        if name == "uneven":
            model.register_parameter("fewer_rows_than_ranks", torch.nn.Parameter(torch.randn(2, 3)))
            model.register_buffer("integer_scalar", torch.tensor(2**40 + 1))
        model.config.save_pretrained(actor / "huggingface")
        (actor / "huggingface" / "tokenizer.json").write_text("{}")
        save_file({k: v.clone() for k, v in model.state_dict().items()}, actor.parents[1] / "truth.safetensors")
        ranks = torch.Size(mesh_shape).numel()
        torch.multiprocessing.start_processes(
            save_rank, (model, mesh_shape, placement, actor), ranks, start_method="fork"
        )
