"""The folder that a merge writes: checked before any work, and loadable only once the model is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import atomic_folder, file_digest
from trinity_ops.base.readers.element_types import ElementType
from trinity_ops.base.readers.pickles import Region
from trinity_ops.stages.merge import values
from trinity_ops.stages.merge.shards import Weight

_CONFIG = "config.json"


@contextmanager
def model_folder(out: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill. Its files become `out` unless the block raises, and replace nothing.

    A repeat of a finished merge succeeds, so that it can be retried.
    """
    out = Path(os.path.realpath(out))
    if not os.path.lexists(out):
        with atomic_folder(out) as made:
            yield made
            if out.exists():  # another merge was faster
                _move_files(made, out)
            else:
                made.rename(out)
        return
    if not out.is_dir() or (_contents(out) and not any(out.glob("*.safetensors"))):
        raise _occupied(out)
    # A folder that exists is kept and filled from within: it may be a mount point, or a shell's working folder.
    with atomic_folder(out / "merge") as made:
        yield made
        _move_files(made, out)


def refuse_another_model(
    out: Path, config: dict[str, Any], weights: dict[str, Weight], dtypes: dict[str, ElementType]
) -> None:
    """Refuse, before anything is written, a folder whose config, tensors or first values are not this merge's."""
    if not (out / _CONFIG).exists():
        return
    try:
        held, held_config = models.stored_tensors(out), models.model_config(out)
    except (OpsError, OSError):
        raise _occupied(out) from None
    ours = {each: (dtypes[name].code, shape) for name, w in weights.items() for each, shape in w.tensors(name).items()}
    if held_config != config or {name: (tensor.code, tensor.shape) for name, tensor in held.items()} != ours:
        raise _occupied(out)
    for name, weight in weights.items():
        tensor = held[next(iter(weight.tensors(name)))]
        for block in islice(values.blocks(name, weight, dtypes[name]), 1):
            start = block.tobytes()[: tensor.size]
            if Region(tensor.file, tensor.start, len(start)).read() != start:
                raise _occupied(out)


def _contents(folder: Path) -> list[Path]:
    """Return what a folder holds, but for a merge's hidden folder and what a new file system comes with."""
    return [path for path in folder.iterdir() if path.name != "lost+found" and not path.match(".merge.*.partial")]


def _move_files(made: Path, out: Path) -> None:
    if (out / _CONFIG).exists():
        has_all_files = all((out / path.name).exists() for path in made.iterdir())
        if not (has_all_files and models.weights_digest(out) == models.weights_digest(made)):
            raise _occupied(out)
        return
    for present in _contents(out):  # left by a merge that was killed while it moved its files
        ours = made / present.name
        if not (ours.exists() and present.is_file() and file_digest(ours) == file_digest(present)):
            raise _occupied(out)
    # Weights go first, as they mark the folder as a model's. Nothing loads it until its config is there.
    for path in sorted(made.iterdir(), key=lambda path: (path.name == _CONFIG, path.suffix != ".safetensors")):
        path.replace(out / path.name)


def _occupied(out: Path) -> OpsError:
    return OpsError(f"{out} exists and holds something else. Choose another folder, or remove it.")
