"""Lay weights out in safetensors files, so that each can be written by itself."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trinity_ops.base.models import INDEX_FILE
from trinity_ops.base.readers.element_types import ElementType
from trinity_ops.stages.merge import values
from trinity_ops.stages.merge.shards import Weight

MAX_FILE_BYTES = 5 * 10**9


class SafetensorsWriter:
    """Writes each weight in its type of `dtypes`. The tensors of one weight follow each other in one file."""

    def __init__(self, weights: dict[str, Weight], folder: Path, dtypes: dict[str, ElementType]) -> None:
        self._weights, self._folder, self._dtypes = weights, folder, dtypes
        self._sizes = {name: math.prod(w.shape) * self._dtypes[name].size for name, w in weights.items()}
        groups, filled = [list[str]()], 0
        for name, size in self._sizes.items():
            if filled and filled + size > MAX_FILE_BYTES:
                groups, filled = [*groups, []], 0
            groups[-1].append(name)
            filled += size
        numbered = {f"model-{n:05}-of-{len(groups):05}.safetensors": names for n, names in enumerate(groups, start=1)}
        self._files = numbered if len(groups) > 1 else {"model.safetensors": groups[0]}

    def begin(self) -> list[Callable[[], None]]:
        """Write the headers, and return one job for each weight, the longest first."""
        jobs = {name: job for file in self._files for name, job in self._begin_file(file)}
        return [jobs[name] for name in sorted(jobs, key=lambda name: -self._sizes[name])]

    def finish(self) -> None:
        for file in self._files:
            self._unfinished(file).rename(self._folder / file)
        if len(self._files) > 1:
            files = {name: file for file, names in self._files.items() for name in names}
            weight_map = {tensor: files[name] for name, w in self._weights.items() for tensor in w.tensors(name)}
            index = {"metadata": {"total_size": sum(self._sizes.values())}, "weight_map": weight_map}
            (self._folder / INDEX_FILE).write_text(json.dumps(index, indent=2) + "\n")

    def _unfinished(self, file: str) -> Path:
        """Return the name that a file has while it is written. With holes in it, it would load without complaint."""
        return self._folder / f"{file}.unfinished"

    def _begin_file(self, file: str) -> Iterator[tuple[str, Callable[[], None]]]:
        header: dict[str, Any] = {}
        starts, end = dict[str, int](), 0
        for name in sorted(self._files[file], key=lambda name: -self._dtypes[name].size):  # keeps them aligned
            starts[name], dtype = end, self._dtypes[name]
            for tensor, shape in self._weights[name].tensors(name).items():
                start, end = end, end + math.prod(shape) * dtype.size
                header[tensor] = {"dtype": dtype.code, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
        text += b" " * (-len(text) % 8)
        self._unfinished(file).write_bytes(len(text).to_bytes(8, "little") + text)
        for name, start in starts.items():
            yield name, partial(self._write, name, file, 8 + len(text) + start)

    def _write(self, name: str, file: str, position: int) -> None:
        with self._unfinished(file).open("r+b") as opened:
            opened.seek(position)
            for block in values.blocks(name, self._weights[name], self._dtypes[name]):
                opened.write(block.view(np.uint8).data)
