"""Stream sharded weights into one safetensors file, a block of rows at a time."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np

from trinity_ops.checkpoints.shards import Piece, Weight
from trinity_ops.errors import OpsError
from trinity_ops.torch_archive import TensorReader

BLOCK_ELEMENTS = 2**18  # small enough to stay in the CPU's cache from checksum to cast
MAX_THREADS = 8

_FLOATS = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_CODES = _FLOATS | {"int64": "I64", "int32": "I32", "int16": "I16", "int8": "I8", "uint8": "U8", "bool": "BOOL"}


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _FLOATS


def write_safetensors(weights: dict[str, Weight], path: Path, floats_as: np.dtype[Any] | None) -> None:
    """Floating-point weights become `floats_as`, if given. Integer buffers always keep their type."""
    dtypes = {name: floats_as if floats_as and is_float(w.dtype) else w.dtype for name, w in weights.items()}
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in sorted(weights, key=lambda name: -dtypes[name].itemsize):  # widest first keeps all of them aligned
        start, end = end, end + math.prod(weights[name].shape) * dtypes[name].itemsize
        header[name] = {"dtype": _CODES[dtypes[name].name], "shape": weights[name].shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text)

    def write(name: str) -> None:
        with path.open("r+b") as file:
            file.seek(8 + len(text) + header[name]["data_offsets"][0])
            _write_weight(name, weights[name], dtypes[name], file)

    with ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(write, sorted(weights, key=lambda name: -math.prod(weights[name].shape))))


def _write_weight(name: str, weight: Weight, dtype: np.dtype[Any], file: BinaryIO) -> None:
    row_shape = weight.shape[1:]
    rows_at_once = max(1, BLOCK_ELEMENTS // max(1, math.prod(row_shape)))
    # Pieces that start on the same row lie side by side, and are read in step.
    bands: dict[tuple[int, ...], list[Piece]] = {}
    for piece in sorted(weight.pieces, key=lambda piece: piece.start):
        bands.setdefault(piece.start[:1], []).append(piece)
    for band in bands.values():
        rows = math.prod(band[0].tensor.shape[:1])
        with ExitStack() as stack:
            readers = [stack.enter_context(TensorReader(piece.tensor)) for piece in band]
            for done in range(0, rows, rows_at_once):
                block = np.empty((min(rows_at_once, rows - done), *row_shape), dtype)
                for piece, reader in zip(band, readers, strict=True):
                    spans = (slice(a, a + n) for a, n in zip(piece.start[1:], piece.tensor.shape[1:], strict=True))
                    target = block[:, *spans]
                    with np.errstate(all="ignore"):  # reported just below, with the weight's name
                        target[...] = reader.read(target.shape)
                    if is_float(dtype) and not _all_finite(target):
                        raise OpsError(f"{piece.tensor.storage.file} has NaN or infinite values in {name}.")
                file.write(block.view(np.uint8).data)


def _all_finite(values: np.ndarray) -> bool:
    if values.dtype == ml_dtypes.bfloat16:  # its isfinite is not vectorised, so look for an all-ones exponent
        return bool((values.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7F80)
    return bool(np.isfinite(values).all())
