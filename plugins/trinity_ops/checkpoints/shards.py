"""Work out, from the rank files' descriptions alone, where each piece of each weight belongs."""

import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from trinity_ops.errors import OpsError
from trinity_ops.torch_archive import Inert, Tensor, inert, load_archive

_RANK_FILE = re.compile(r"model_world_size_(\d+)_rank_(\d+)\.pt")


@dataclass(frozen=True)
class Piece:
    tensor: Tensor
    start: tuple[int, ...]  # of its first element, within the whole weight


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: list[Piece]  # they cover it exactly once


@dataclass(frozen=True)
class _Shard:
    """One rank's DTensor."""

    local: Tensor
    whole_shape: tuple[int, ...]
    placements: tuple[Inert, ...]  # for each axis of the device mesh
    coordinate: tuple[int, ...]  # this rank's place in the mesh


def _rebuild_dtensor(_rebuild: Any, _class: Any, _arguments: Any, state: Any) -> _Shard:
    attributes = state[1] if isinstance(state, tuple) else state  # the slots come second
    spec = attributes["_spec"].state
    return _Shard(
        local=attributes["_local_tensor"],
        whole_shape=tuple(spec["tensor_meta"].arguments[0]),
        placements=tuple(spec["placements"]),
        coordinate=tuple(spec["mesh"].state["_coordinate_on_dim"]),
    )


_ALLOWED = {"torch._tensor._rebuild_from_type_v2": _rebuild_dtensor} | inert(
    "torch.device",
    "torch.serialization._get_layout",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.distributed.tensor.DTensor",
    "torch.distributed.device_mesh.DeviceMesh",
    *(f"torch.distributed._mesh_layout.{name}" for name in ("_MeshLayout", "_FlatLayout")),
    *(f"torch.distributed.tensor._dtensor_spec.{name}" for name in ("DTensorSpec", "TensorMeta", "ShardOrderEntry")),
    *(f"torch.distributed.tensor.placement_types.{name}" for name in ("Shard", "Replicate")),
)


def open_shards(folder: Path) -> dict[str, Weight]:
    """The weights in a folder of rank files. Refuses unless every rank is there, whole, and fits the others."""
    files = _rank_files(folder)
    ranks = [_load_rank(path) for path in files]
    for path, rank in zip(files, ranks, strict=True):
        if different := rank.keys() ^ ranks[0].keys():
            raise OpsError(f"{path} and {files[0].name} are of different models: only one has {min(different)}.")
    return {name: _assemble(name, [rank[name] for rank in ranks]) for name in ranks[0]}


def _rank_files(folder: Path) -> list[Path]:
    sizes = {int(match[1]) for path in folder.glob("*.pt") if (match := _RANK_FILE.fullmatch(path.name))}
    if not sizes:
        raise OpsError(f"{folder} holds no FSDP rank files (model_world_size_W_rank_R.pt).")
    if len(sizes) > 1:
        raise OpsError(f"{folder} mixes rank files of world sizes {sorted(sizes)}. Keep one set.")
    size, files = sizes.pop(), []
    for rank in range(size):
        files.append(folder / f"model_world_size_{size}_rank_{rank}.pt")
        if not files[-1].exists():
            raise OpsError(f"{files[-1]} is missing. If each node saved to its own disk, gather the ranks first.")
    return files


def _load_rank(path: Path) -> dict[str, Tensor | _Shard]:
    saved_as, state = load_archive(path, _ALLOWED)
    if _RANK_FILE.fullmatch(f"{saved_as}.pt") and saved_as != path.stem:
        raise OpsError(f"{path} was saved as {saved_as}.pt: the ranks were swapped or duplicated.")
    if not (isinstance(state, dict) and state and all(isinstance(v, Tensor | _Shard) for v in state.values())):
        raise OpsError(f"{path} is not a model's state dict.")
    return state


def _assemble(name: str, parts: list[Any]) -> Weight:
    tensors: list[Tensor] = [part.local if isinstance(part, _Shard) else part for part in parts]
    for part, tensor in zip(parts, tensors, strict=True):
        if type(part) is not type(parts[0]) or tensor.storage.dtype != tensors[0].storage.dtype:
            raise OpsError(f"{tensor.storage.file} stores {name} in another way than rank 0 does.")
        if not tensor.is_contiguous:
            raise OpsError(f"{tensor.storage.file} stores {name} transposed or strided, which is not supported.")
    dtype = tensors[0].storage.dtype
    if isinstance(parts[0], Tensor):  # a buffer that every rank holds, or a run on one GPU
        if len({(tensor.shape, tensor.storage.entry.CRC) for tensor in tensors}) > 1:
            raise OpsError(f"The ranks in {tensors[0].storage.file.parent} differ in {name}, which is not sharded.")
        return Weight(tensors[0].shape, dtype, [Piece(tensors[0], (0,) * len(tensors[0].shape))])

    # How a mesh is pickled changes with torch's version. The ranks' coordinates give its shape in all of them.
    mesh = [max(axis) + 1 for axis in zip(*(part.coordinate for part in parts), strict=False)]
    if sorted(part.coordinate for part in parts) != list(product(*map(range, mesh))):
        raise OpsError(f"The ranks in {tensors[0].storage.file.parent} do not fill one mesh: one is duplicated.")
    pieces: dict[tuple[int, ...], Piece] = {}
    for part in parts:
        start, shape = _place(part, mesh)
        empty = not math.prod(shape) and not math.prod(part.local.shape)
        if part.whole_shape != parts[0].whole_shape or (part.local.shape != shape and not empty):
            raise OpsError(f"{part.local.storage.file} holds a piece of {name} that does not fit the other ranks.")
        if not empty:
            pieces.setdefault(start, Piece(part.local, start))  # replicas share a start
    if sum(math.prod(piece.tensor.shape) for piece in pieces.values()) != math.prod(parts[0].whole_shape):
        raise OpsError(f"The ranks in {tensors[0].storage.file.parent} shard {name} in different ways.")
    return Weight(parts[0].whole_shape, dtype, list(pieces.values()))


def _place(shard: _Shard, mesh: list[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The start and shape of a rank's piece. Chunks are ceil(n / ranks) long, so the last ones can be empty."""
    start, shape = [0] * len(shard.whole_shape), list(shard.whole_shape)
    for placement, index, ranks in zip(shard.placements, shard.coordinate, mesh, strict=True):
        if placement.kind == "Shard":
            axis = placement.state["dim"]
            chunk = math.ceil(shape[axis] / ranks)
            skipped = min(index * chunk, shape[axis])
            start[axis] += skipped
            shape[axis] = min(chunk, shape[axis] - skipped)
    return tuple(start), tuple(shape)
