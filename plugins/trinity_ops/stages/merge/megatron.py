"""Megatron's checkpoints, as verl saves them through mbridge.

It writes the optimizer to `dist_ckpt/`, then whole weights to `huggingface/`, then their config, and last
`transformer_config.json`. So there is nothing to put together, and only the weights to check and copy.
"""

from pathlib import Path

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.stages.merge.rank_files import has_rank_files

_LAYOUTS = ("dist_ckpt", "mp_rank_*", "model/mp_rank_*", "model/dist_ckpt", "iter_*/mp_rank_*", "iter_*/*.distcp")
_BESIDE_DISTCP = ("common.pt", "metadata.json")  # torch's own distributed checkpoints have neither


def is_megatron(folder: Path) -> bool:
    patterns = (*_LAYOUTS, *_BESIDE_DISTCP) if any(folder.glob("*.distcp")) else _LAYOUTS
    return any(any(folder.glob(pattern)) for pattern in patterns) and not has_rank_files(folder)


def exported_model(folder: Path) -> Path:
    return folder / "huggingface"


def unfinished_part(folder: Path) -> str | None:
    """Return what shows that the weights were not saved to their end. Refuse a checkpoint that never exports them."""
    exported = exported_model(folder)
    if (folder / "dist_ckpt").is_dir() and not any(folder.glob("**/config.json")):
        return f"{exported / 'config.json'} is missing."
    if not any(exported.glob("*.safetensors")):
        raise OpsError(
            f"{folder} is a Megatron checkpoint with no safetensors in huggingface/, so it was saved without mbridge. "
            "Convert it with `python -m verl.model_merger merge --backend megatron`."
        )
    try:
        tensors = models.stored_tensors(exported).values()
    except FileNotFoundError as error:
        return f"{error.filename} is missing."
    cut_short = (tensor.file for tensor in tensors if tensor.start + tensor.size > tensor.file.stat().st_size)
    return next((f"{file} is cut short." for file in cut_short), None)


def has_training_state(folder: Path) -> bool:
    """Whether the optimizer was saved too. A save that only syncs the weights leaves it out."""
    return (folder / "transformer_config.json").exists() and any(folder.glob("dist_ckpt/*"))
