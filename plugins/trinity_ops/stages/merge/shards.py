"""Fit the ranks' pieces together into whole weights, without reading their values."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from zlib_ng.zlib_ng import crc32

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.element_types import ELEMENT_TYPES, ElementType
from trinity_ops.base.readers.pickles import Region
from trinity_ops.base.readers.torch_archive import Storage, Tensor
from trinity_ops.stages.merge import distcp, megatron
from trinity_ops.stages.merge.folders import check_complete, is_model, rank_files
from trinity_ops.stages.merge.rank_files import MeshShard, Piece, PlacedShards, held_whole, load_ranks

_READ_BYTES = 2**20

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]
    dtype: ElementType
    pieces: list[Piece]  # they cover it exactly once
    adapter: "Adapter | None" = None
    saved_as: dict[str, Shape] | None = None  # the tensors that its values fill, in order, if not one of its own shape
    swap: tuple[int, int, int] | None = None  # seen as (any, a, b, c), it is saved as (any, b, a, c)

    def tensors(self, name: str) -> dict[str, Shape]:
        return self.saved_as or {name: self.shape}

    def content(self) -> list[Any]:
        """Return a key that is equal for two weights with the same values."""
        return [self.adapter, *((piece.start, _content(piece.tensor)) for piece in self.pieces)]


@dataclass(frozen=True)
class Adapter:
    """LoRA's change to a weight: `scale` x B A, transposed for an embedding. Fused experts each have their own."""

    a: Weight
    b: Weight
    scale: float
    transposed: bool
    experts: int = 1


@dataclass(frozen=True)
class Shards:
    weights: dict[str, Weight]
    tensors: list[Tensor]  # all that the ranks hold, replicas too
    exported: bool = False  # as a Hugging Face model, and not as a state dict


def saved_shapes(weights: dict[str, Weight]) -> dict[str, Shape]:
    """Return the name and shape of each tensor that the weights are saved as."""
    shapes: dict[str, Shape] = {}
    for name, weight in weights.items():
        if twice := [each for each in weight.tensors(name) if each in shapes]:
            raise OpsError(f"The checkpoint has {twice[0]} twice: by itself and among fused experts.")
        shapes |= weight.tensors(name)
    return shapes


def open_shards(folder: Path) -> Shards:
    """Open a checkpoint, and refuse it unless every rank is there, is whole and fits the others."""
    if megatron.is_megatron(folder):
        check_complete(folder)
        return Shards(open_safetensors(megatron.exported_model(folder)), [], exported=True)
    if distcp.is_distcp(folder):
        check_complete(folder)
        chunks = distcp.load_chunks(folder).items()
        return Shards({name: _assemble(name, each.whole_shape, each.pieces, folder) for name, each in chunks}, [])
    if is_model(folder):
        return Shards(open_safetensors(folder), [], exported=True)
    files = rank_files(folder)
    ranks = load_ranks(files)
    for path, rank in zip(files, ranks, strict=True):
        if different := rank.keys() ^ ranks[0].keys():
            raise OpsError(f"{path} and {files[0].name} are of different models: only one has {min(different)}.")
    weights, tensors = {}, []
    for name, first in ranks[0].items():
        parts = {path: rank[name] for path, rank in zip(files, ranks, strict=True)}
        for path, part in parts.items():
            if type(part) is not type(first) or part.whole_shape != first.whole_shape:
                raise OpsError(f"{path} and {files[0].name} are of different models: they differ in {name}.")
        pieces = _pieces(name, list(parts.values()))
        weights[name] = _assemble(name, first.whole_shape, pieces, folder)
        tensors += [piece.tensor for piece in pieces]
    return Shards(weights, tensors)


def open_safetensors(folder: Path) -> dict[str, Weight]:
    """Return the weights of a Hugging Face folder, each as one piece."""
    dtypes, weights = {kind.code: kind for kind in ELEMENT_TYPES.values()}, {}
    for name, stored in models.stored_tensors(folder).items():
        if stored.code not in dtypes:
            raise OpsError(f"{stored.file} holds {name} as {stored.code}. The merge needs an unquantised model.")
        tensor = Tensor(Storage(Region(stored.file, stored.start, stored.size), dtypes[stored.code]), stored.shape)
        weights[name] = Weight(tensor.shape, tensor.dtype, [held_whole(tensor)])
    return weights


def _pieces(name: str, parts: list[Any]) -> list[Piece]:
    if isinstance(parts[0], PlacedShards):
        return [piece for part in parts for piece in part.pieces]
    # How a mesh is pickled changes with torch's version. The ranks' coordinates give its shape in all of them.
    holders = Counter(part.coordinate for part in parts)
    mesh = [max(axis) + 1 for axis in zip(*holders, strict=False)]
    pieces = []
    for part in parts:
        start, shape = _place(part, mesh)
        fits = part.local.shape == shape or not (math.prod(shape) or math.prod(part.local.shape))
        if not fits or len(holders) != math.prod(mesh):
            twins = [other.local.file.name for other in parts if other.coordinate == holders.most_common(1)[0][0]]
            why = f" {' and '.join(twins)} hold the same piece: one is a duplicate." if len(twins) > 1 else ""
            raise OpsError(f"{part.local.file} holds a piece of {name} that does not fit the other ranks.{why}")
        pieces.append(Piece(part.local, start))
    return pieces


def _place(shard: MeshShard, mesh: list[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the start and shape of a rank's piece. Chunks are ceil(n / ranks) long, so the last ones can be empty."""
    start, shape = [0] * len(shard.whole_shape), list(shard.whole_shape)
    for mesh_axis, axis in shard.splits:
        chunk = math.ceil(shape[axis] / mesh[mesh_axis])
        skipped = min(shard.coordinate[mesh_axis] * chunk, shape[axis])
        start[axis] += skipped
        shape[axis] = min(chunk, shape[axis] - skipped)
    return tuple(start), tuple(shape)


def _assemble(name: str, shape: tuple[int, ...], held: list[Piece], folder: Path) -> Weight:
    pieces: dict[tuple[int, ...], Piece] = {}
    for piece in held:
        tensor = piece.tensor
        if tensor.dtype != held[0].tensor.dtype or not tensor.contiguous:
            raise OpsError(f"{tensor.file} stores {name} transposed, strided, or in another type than rank 0 does.")
        if math.prod(tensor.shape):
            first = pieces.setdefault(piece.start, piece).tensor  # replicas share a start
            if _content(first) != _content(tensor):
                raise OpsError(
                    f"{tensor.file} and {first.file.name} differ in a part of {name} that both hold. "
                    "Are they from different steps?"
                )
    if not held or (0 not in shape and not _is_grid(shape, list(pieces.values()))):
        files = Counter(piece.start for piece in held)
        twins = [piece.tensor.file.name for piece in held if files[piece.start] > 1]
        why = f" {' and '.join(twins)} hold the same piece: one is a duplicate." if twins else ""
        raise OpsError(f"The ranks in {folder} do not hold all of {name} between them.{why}")
    return Weight(shape, held[0].tensor.dtype, sorted(pieces.values(), key=lambda piece: piece.start))


def _is_grid(shape: tuple[int, ...], pieces: list[Piece]) -> bool:
    """Whether the pieces cover `shape` exactly once, in rows and columns."""
    if any(not len(piece.start) == len(piece.tensor.shape) == len(shape) for piece in pieces):
        return False
    cells = 1
    for axis, length in enumerate(shape):
        spans = sorted({(piece.start[axis], piece.tensor.shape[axis]) for piece in pieces})
        if [*(start for start, _ in spans), length] != [0, *accumulate(size for _, size in spans)]:
            return False
        cells *= len(spans)
    return cells == len(pieces)


def _content(tensor: Tensor) -> tuple[Any, ...]:
    storage = tensor.storage
    return tensor.shape, tensor.offset, _checksum(storage.region) if storage.crc is None else storage.crc


def _checksum(region: Region) -> int:
    """Return the CRC that a torch file stores for each tensor, and a safetensors file does not."""
    crc = 0
    with region.open() as file:
        for done in range(0, region.size, _READ_BYTES):
            crc = crc32(file.read(min(_READ_BYTES, region.size - done)), crc)
    return crc
