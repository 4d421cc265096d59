from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trinity_ops.base.readers.element_types import ELEMENT_TYPES
from trinity_ops.base.readers.pickles import Region
from trinity_ops.base.readers.torch_archive import Storage, Tensor
from trinity_ops.stages.merge import values
from trinity_ops.stages.merge.rank_files import Piece
from trinity_ops.stages.merge.shards import Adapter, Weight

FLOAT32 = ELEMENT_TYPES["float32"]


def cut_up(whole, random):
    """Return a weight whose pieces are a random grid over these values."""
    edges = [sorted({0, length, *random.integers(0, length, 2).tolist()}) for length in whole.shape]
    pieces = []
    for spans in product(*map(pairwise, edges)):
        part = whole[tuple(slice(*span) for span in spans)].astype(np.float32)
        tensor = Tensor(Storage(Region.of(part.tobytes(), Path()), FLOAT32), part.shape)
        pieces.append(Piece(tensor, tuple(start for start, _ in spans)))
    return Weight(whole.shape, FLOAT32, pieces)


def streamed(weight, elements):
    with patch.object(values, "BLOCK_ELEMENTS", elements):
        return np.concatenate([block.ravel() for block in values.blocks("w", weight, FLOAT32)]).tolist()


@given(st.lists(st.integers(1, 4), max_size=4), st.integers(1, 40), st.integers(0, 99))
def test_any_grid_is_read_in_order(shape, elements, seed):
    random = np.random.default_rng(seed)
    whole = random.integers(-99, 99, shape)
    assert streamed(cut_up(whole, random), elements) == whole.ravel().tolist()


@given(st.tuples(*[st.integers(1, 5)] * 4), st.booleans(), st.integers(1, 40), st.integers(0, 99))
def test_each_expert_gets_its_own_adapter_before_it_is_turned(sizes, transposed, elements, seed):
    (experts, rows, columns, rank), random = sizes, np.random.default_rng(seed)
    outputs, inputs = (columns, rows) if transposed else (rows, columns)
    whole = random.integers(-9, 9, (experts, rows, columns))
    a, b = random.integers(-9, 9, (experts, rank, inputs)), random.integers(-9, 9, (outputs, rank, experts))
    factors = cut_up(a.reshape(-1, inputs), random), cut_up(b.reshape(outputs, -1), random)
    weight = replace(cut_up(whole, random), adapter=Adapter(*factors, 2, transposed, experts), swap=(rows, columns, 1))
    expected = whole + 2 * np.einsum("ore,eri->eio" if transposed else "ore,eri->eoi", b, a)
    assert streamed(weight, elements) == expected.swapaxes(1, 2).ravel().tolist()


def test_a_block_is_smaller_than_a_large_expert():
    weight = cut_up(np.zeros((2, 2048, 1024), np.float32), np.random.default_rng(0))
    assert max(block.size for block in values.blocks("w", weight, FLOAT32)) <= 3 * values.BLOCK_ELEMENTS
