"""Read a weight's values a block of rows at a time, checked, with any adapter folded in."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby

import numpy as np

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.element_types import ELEMENT_TYPES, ElementType
from trinity_ops.base.readers.torch_archive import TensorReader
from trinity_ops.stages.merge.rank_files import Piece
from trinity_ops.stages.merge.shards import Adapter, Shape, Weight

BLOCK_ELEMENTS = 2**17  # small enough to stay in the CPU's cache from checksum to cast

_FLOAT32 = ELEMENT_TYPES["float32"]


def blocks(name: str, weight: Weight, dtype: ElementType) -> Iterator[np.ndarray]:
    """Yield a weight's values in blocks, in the form that `dtype` is stored in and the order that they are saved in."""
    values = _folded_blocks(name, weight, weight.adapter, dtype) if weight.adapter else _stored(name, weight, dtype)
    if weight.swap is None:
        return values
    swap = weight.swap
    return (block.reshape(-1, *swap).swapaxes(1, 2).copy() for block in _in_rows_of(math.prod(swap), values))


def _in_rows_of(length: int, values: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the same values as matrices with rows of this length."""
    waiting, count = list[np.ndarray](), 0
    for block in values:
        waiting.append(block.reshape(-1))
        count += block.size
        if count >= length:
            joined = np.concatenate(waiting) if len(waiting) > 1 else waiting[0]
            count %= length
            waiting = [joined[len(joined) - count :]] if count else []
            yield joined[: len(joined) - count].reshape(-1, length)


def _folded_blocks(name: str, weight: Weight, adapter: Adapter, dtype: ElementType) -> Iterator[np.ndarray]:
    left, right = _factors(name, adapter)
    done, rows = 0, left.shape[1]
    exact = dtype if dtype.size > 4 else _FLOAT32  # rounded once, after the sum
    for block in _in_rows_of(right.shape[2], _stored(name, weight, exact)):
        for expert in range(done // rows, math.ceil((done + len(block)) / rows)):
            first = expert * rows
            start, end = max(first, done), min(first + rows, done + len(block))
            with np.errstate(all="ignore"):
                change = left[expert, start - first : end - first] @ right[expert] * adapter.scale
                block[start - done : end - done] += change
        if not dtype.holds(block):
            raise OpsError(f"With its adapter, {name} in {weight.pieces[0].tensor.file.parent} has infinite values.")
        dtype.store(block, folded := np.empty(block.shape, dtype.stored_as))
        done += len(block)
        yield folded


def _factors(name: str, adapter: Adapter) -> tuple[np.ndarray, np.ndarray]:
    """Return two matrices for each expert, whose product has the rows and columns of its weight."""
    a, b = (
        np.concatenate([block.reshape(-1) for block in _stored(f"the adapter of {name}", factor, _FLOAT32)])
        for factor in (adapter.a, adapter.b)
    )
    rank = adapter.a.shape[0] // adapter.experts
    # PEFT stacks the experts' rows of A, and interleaves their columns of B.
    a = a.reshape(adapter.experts, rank, -1)
    b = np.ascontiguousarray(b.reshape(-1, rank, adapter.experts).transpose(2, 0, 1))
    return (a.swapaxes(1, 2), b.swapaxes(1, 2)) if adapter.transposed else (b, a)


def _stored(name: str, weight: Weight, dtype: ElementType) -> Iterator[np.ndarray]:
    for band in _bands(weight.pieces, axis=0):
        with ExitStack() as stack:
            readers = {piece.start: stack.enter_context(TensorReader(piece.tensor)) for piece in band}
            for shape, side_by_side in _block_shapes(band, weight.shape, axis=0):
                block = np.empty(shape, dtype.stored_as)
                inner = len(weight.shape) - len(shape) + 1  # the weight's axis that is the block's second
                for piece in side_by_side:
                    spans = zip(piece.start[inner:], piece.tensor.shape[inner:], strict=True)
                    target = block[:, *(slice(start, start + size) for start, size in spans)]
                    if not dtype.holds(numbers := readers[piece.start].read(target.shape)):
                        stack.close()  # if the file is corrupt, say that instead
                        raise OpsError(f"{piece.tensor.file} has NaN or infinite values in {name}.")
                    dtype.store(numbers, target)
                yield block


def _bands(pieces: list[Piece], axis: int) -> Iterator[list[Piece]]:
    """Group the pieces that start at the same place on an axis. They lie side by side, and are read in step."""
    return (list(band) for _, band in groupby(pieces, key=lambda piece: piece.start[axis : axis + 1]))


def _block_shapes(band: list[Piece], shape: Shape, axis: int) -> Iterator[tuple[Shape, list[Piece]]]:
    """Yield the shape of each block of a band, with the pieces that fill it."""
    rows, row_shape = math.prod(band[0].tensor.shape[axis : axis + 1]), shape[axis + 1 :]
    if len(row_shape) > 1 and math.prod(row_shape) > BLOCK_ELEMENTS:  # one row of fused experts is a whole expert
        for _ in range(rows):
            for inner_band in _bands(band, axis + 1):
                yield from _block_shapes(inner_band, shape, axis + 1)
        return
    # Sized by what one piece gives, up to a point: on smaller reads the time goes to Python.
    rows_at_once = max(1, BLOCK_ELEMENTS * min(len(band), 8) // max(1, math.prod(row_shape)))
    for done in range(0, rows, rows_at_once):
        yield (min(rows_at_once, rows - done), *row_shape), band
