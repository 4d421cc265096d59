"""One rank's file: which piece of each weight it holds, from the description alone."""

import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.forked import call_forked, cpu_limit
from trinity_ops.base.readers.pickles import Inert, Region, inert
from trinity_ops.base.readers.torch_archive import Storage, Tensor, load_archive

RANK_FILE = re.compile(r"model_world_size_(\d+)_rank_(\d+)\.pt")
TIMED_BYTES = 32 * 2**20  # only a file's description is read, and that of 100,000 tensors is smaller than this


@dataclass(frozen=True)
class Piece:
    tensor: Tensor
    start: tuple[int, ...]  # of its first element, within the whole weight


@dataclass(frozen=True)
class MeshShard:
    """A DTensor. Where its piece belongs follows from the mesh, which takes all ranks to know."""

    whole_shape: tuple[int, ...]
    local: Tensor
    splits: tuple[tuple[int, int], ...]  # an axis of the mesh and the weight's axis that it splits, in that order
    coordinate: tuple[int, ...]  # this rank's place in the mesh


@dataclass(frozen=True)
class PlacedShards:
    """A ShardedTensor, or a plain tensor that the rank holds whole."""

    whole_shape: tuple[int, ...]
    pieces: list[Piece]


def _fields(state: Any) -> Any:
    """Return a pickled object's attributes. A class with slots pickles them second."""
    return state[1] if isinstance(state, tuple) else state


def _rebuild_subclass(rebuild: Any, kind: type[Inert], arguments: Any, state: Any) -> Any:
    if kind.kind in ("Tensor", "Parameter"):  # a plain one, on which FSDP left attributes
        return rebuild(*arguments)
    if kind.kind == "ShardedTensor":
        shards = [_fields(shard.state) for shard in state[0]]
        pieces = [Piece(each["tensor"], tuple(_fields(each["metadata"].state)["shard_offsets"])) for each in shards]
        return PlacedShards(tuple(_fields(state[1].state)["size"]), pieces)
    spec = _fields(state)["_spec"].state
    # Tensor parallelism splits first. FSDP then splits that piece, and calls its own split strided.
    splits = [
        (axis, placement.state["dim"])
        for kind_of_split in ("Shard", "_StridedShard")
        for axis, placement in enumerate(spec["placements"])
        if placement.kind == kind_of_split
    ]
    coordinate = tuple(spec["mesh"].state["_coordinate_on_dim"])
    return MeshShard(tuple(spec["tensor_meta"].arguments[0]), _fields(state)["_local_tensor"], (*splits,), coordinate)


def _process_group_state(_owner: Any, name: str) -> type[Inert]:
    """Stand in for `getattr`, in the one use that a ShardedTensor's pickle has for it."""
    if name != "ProcessGroupState":
        raise ValueError(f"it asks for the attribute {name!r}, which is not allowed. Nothing was run")
    return inert(name)[name]


_DISTRIBUTED = {
    "tensor": ["DTensor"],
    "tensor._dtensor_spec": ["DTensorSpec", "TensorMeta", "ShardOrderEntry"],
    "tensor.placement_types": ["Shard", "_StridedShard", "Replicate"],
    "device_mesh": ["DeviceMesh"],
    "_mesh_layout": ["_MeshLayout", "_FlatLayout"],
    "remote_device": ["_remote_device"],
    "_shard.metadata": ["ShardMetadata"],
    "_shard.sharded_tensor.api": ["ShardedTensor"],
    "_shard.sharded_tensor.shard": ["Shard"],
    "_shard.sharded_tensor.metadata": ["ShardedTensorMetadata", "TensorProperties", "MEM_FORMAT_ENCODING"],
    "_shard.sharding_spec.chunk_sharding_spec": ["ChunkShardingSpec"],
    "_shard.sharding_spec.api": ["EnumerableShardingSpec"],
}
_ALLOWED = {
    "torch._tensor._rebuild_from_type_v2": _rebuild_subclass,
    "__builtin__.getattr": _process_group_state,
    **inert("torch.Tensor", "torch.nn.parameter.Parameter"),
    **inert("torch.device", "torch.serialization._get_layout", "torch._utils._rebuild_wrapper_subclass"),
    **inert(*(f"torch.distributed.{module}.{name}" for module, names in _DISTRIBUTED.items() for name in names)),
}


def has_rank_files(folder: Path) -> bool:
    return any(folder.glob("model_world_size_*"))


def held_whole(tensor: Tensor) -> Piece:
    return Piece(tensor, (0,) * len(tensor.shape))


def load_ranks(files: list[Path]) -> list[dict[str, MeshShard | PlacedShards]]:
    """Read each rank's description, in a process that is ended if a pickle takes too long."""

    def load_in_time(path: Path) -> dict[str, MeshShard | PlacedShards]:
        with cpu_limit(path, min(path.stat().st_size, TIMED_BYTES)):
            rank = _load_rank(path)
            try:
                for part in rank.values():
                    check_is_plain(part)
            except (TypeError, AttributeError) as error:
                raise OpsError(f"{path} is not a model's state dict ({error}).") from error
            return rank

    return call_forked(lambda: [load_in_time(path) for path in files])


def check_is_plain(part: MeshShard | PlacedShards) -> None:
    """Raise unless a part holds only numbers and tensors. Whatever else a pickle builds could hang a later step."""
    if isinstance(part, MeshShard):
        tensors, numbers = [part.local], [*part.coordinate, *chain.from_iterable(part.splits)]
    else:
        tensors, numbers = [piece.tensor for piece in part.pieces], [n for piece in part.pieces for n in piece.start]
    numbers += part.whole_shape
    for tensor in tensors:
        if not (type(tensor) is Tensor and type(tensor.storage) is Storage):
            raise TypeError("a piece is not a tensor")
        hash(tensor)  # a pickle can alter a tensor's fields, so try here, against the clock, what later steps do
        numbers += tensor.shape
    if not all(type(number) is int and abs(number) < 2**63 for number in numbers):
        raise TypeError("a size or a place is not a number")


def _load_rank(path: Path) -> dict[str, MeshShard | PlacedShards]:
    saved_as, state = load_archive(Region.whole(path), _ALLOWED, refuse_others=True)
    if RANK_FILE.fullmatch(f"{saved_as}.pt") and saved_as != path.stem:
        raise OpsError(f"{path} was saved as {saved_as}.pt: the ranks were swapped or duplicated.")
    kinds = Tensor | MeshShard | PlacedShards
    if not (
        isinstance(state, dict) and state and all(type(k) is str and isinstance(v, kinds) for k, v in state.items())
    ):
        raise OpsError(f"{path} is not a model's state dict.")
    return {
        name: PlacedShards(part.shape, [held_whole(part)]) if isinstance(part, Tensor) else part
        for name, part in state.items()
    }
