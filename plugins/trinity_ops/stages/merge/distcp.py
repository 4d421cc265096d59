"""Folders of `torch.distributed.checkpoint`, which NeMo-RL and torchtitan write.

A pickle says which bytes of which `.distcp` file hold each chunk of a tensor. Those bytes are a whole torch file.
"""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.forked import call_forked, cpu_limit
from trinity_ops.base.readers.pickles import Region, load_pickle
from trinity_ops.base.readers.torch_archive import load_archive
from trinity_ops.stages.merge.rank_files import TIMED_BYTES, Piece, PlacedShards, check_is_plain, has_rank_files

log = logging.getLogger(__name__)

METADATA = ".metadata"
MAX_METADATA_BYTES = 2**30  # about seven million chunks


class _Chunk(NamedTuple):
    name: str
    start: tuple[int, ...]
    region: Region


def is_distcp(folder: Path) -> bool:
    return any(folder.glob("*.distcp")) and not has_rank_files(folder)


def load_chunks(folder: Path) -> dict[str, PlacedShards]:
    """Return the model's tensors, read in a process that is ended if a pickle takes too long."""
    if (folder / METADATA).stat().st_size > MAX_METADATA_BYTES:
        raise OpsError(f"{folder / METADATA} is over {MAX_METADATA_BYTES >> 30} GB.")
    tensors, skipped = call_forked(lambda: _load(folder))
    if skipped:
        log.info("Leaving out what is not the model: %s", ", ".join(skipped[:10]))
    return tensors


def _load(folder: Path) -> tuple[dict[str, PlacedShards], list[str]]:
    index = folder / METADATA
    with cpu_limit(index, min(index.stat().st_size, 4 * TIMED_BYTES)):
        try:
            metadata = load_pickle(index.read_bytes(), index, {"torch.Size": tuple}, refuse_others=False).state
            names, skipped = _model_names(metadata, folder)
            sizes = {name: metadata["state_dict_metadata"][key].state["size"] for key, name in names.items()}
            tensors = {name: PlacedShards(tuple(size), []) for name, size in sizes.items()}
            files = _chunks_by_file(metadata, names, folder)
        except (OpsError, OSError):
            raise
        except Exception as error:  # a damaged pickle can raise anything
            raise OpsError(f"{index} is cut short, corrupt or not torch's ({error!r}).") from error
    for file, chunks in files.items():
        with cpu_limit(file, min(file.stat().st_size, TIMED_BYTES)):
            for name, start, region in chunks:
                piece = Piece(load_archive(region, {}, refuse_others=True)[1], start)
                try:
                    check_is_plain(PlacedShards(tensors[name].whole_shape, [piece]))
                except (TypeError, AttributeError) as error:
                    raise OpsError(f"{file} does not hold what {index} says of {name} ({error}).") from error
                tensors[name].pieces.append(piece)
    return tensors, skipped


def _model_names(metadata: dict[str, Any], folder: Path) -> tuple[dict[str, str], list[str]]:
    """Return the name of each of the model's tensors by its flattened key, and the other parts of the state."""
    paths = metadata.get("planner_data") or {}
    groups = defaultdict[tuple[str, ...], dict[str, str]](dict)
    for key, entry in metadata["state_dict_metadata"].items():
        *group, name = (part if type(part) is str else str(int(part)) for part in paths.get(key, (key,)))
        if entry.kind == "TensorStorageMetadata":
            groups[tuple(group)][key] = name
    # torchtitan saves the model's tensors at the top, beside the optimizer. Others save them under `model`.
    found = [group for group in groups if group[-1:] == ("model",)] or [group for group in groups if not group]
    if len(found) != 1:
        parts = ", ".join(sorted({".".join(group[:2]) for group in found or groups})[:10]) or "no tensors"
        raise OpsError(f"{folder} does not hold one model, but {parts}. Name the folder of the weights.")
    return groups.pop(found[0]), sorted({".".join(group[:1]) or "top-level tensors" for group in groups})


def _chunks_by_file(metadata: dict[str, Any], names: dict[str, str], folder: Path) -> dict[Path, list[_Chunk]]:
    wholes = {path.name: Region.whole(path) for path in folder.glob("*.distcp")}
    files = defaultdict[Path, list[_Chunk]](list)
    for chunk, stored in metadata["storage_data"].items():
        if (name := names.get(chunk.state["fqn"])) is None:
            continue
        file, start, size = (stored.state[key] for key in ("relative_path", "offset", "length"))
        if file not in wholes:
            raise OpsError(f"{folder / file} is missing. If each node saved to its own disk, gather the ranks first.")
        whole = wholes[file]
        if stored.state.get("transform_descriptors"):
            raise OpsError(f"{whole.file} was saved compressed. The merge reads only plain .distcp files.")
        if start + size > whole.size:
            raise OpsError(f"{whole.file} is cut short.")
        files[whole.file].append(_Chunk(name, tuple(chunk.state["offset"]), whole.part(start, size)))
    return files
