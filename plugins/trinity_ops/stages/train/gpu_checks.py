"""What a node with real GPUs needs in order to train: flash-attn, and GPUs that hold the model."""

import importlib

from trinity_ops.base.provenance import query_gpus
from trinity_ops.config.footprint import Footprint


def flash_attention_problem() -> str | None:
    """Import it, because a build for another torch is installed just as well as a good one.

    Whatever attention the model uses, every training step takes its padding helpers from it.
    """
    try:
        importlib.import_module("flash_attn")
    except (ImportError, OSError) as error:
        return f"The trainer needs flash-attn, which does not load ({error}). Install it with --no-build-isolation."
    return None


def gpu_bytes() -> int | None:
    """Return the memory of this machine's largest GPU, if the driver tells."""
    return max((int(size) * 2**20 for size in query_gpus("memory.total") if size.strip().isdecimal()), default=None)


def memory_problem(footprint: Footprint) -> str | None:
    if (memory := gpu_bytes()) is None:
        return None
    cannot_fit = f"A model of {footprint.actor / 1e9:.1f} billion parameters cannot fit GPUs of {memory / 1e9:.0f} GB"
    if (needed := footprint.bytes_on_an_engine_gpu) > memory:
        return f"{cannot_fit}: a rollout engine needs over {needed / 1e9:.0f} GB on each. Raise vllm_tp_size."
    if (needed := footprint.bytes_on_a_trainer_gpu) > memory:
        return (
            f"{cannot_fit}: the trainer needs over {needed / 1e9:.0f} GB on each of its {footprint.trainer_gpus}. "
            "Give it more GPUs, or override trainer.offload_policy with true."
        )
    return None
