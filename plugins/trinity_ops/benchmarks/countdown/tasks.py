"""Countdown puzzles as Trinity tasks: a `question`, and an `answer` that holds the puzzle as JSON."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any


def _task(question: str, numbers: Sequence[int], target: int) -> dict[str, str]:
    return {"question": question, "answer": json.dumps({"numbers": list(numbers), "target": target})}


def from_published_row(row: Mapping[str, Any]) -> dict[str, str]:
    """Word a row of `nums` and `target`."""
    numbers, target = [int(number) for number in row["nums"]], int(row["target"])
    question = (
        f"Make {target} from the numbers {numbers}. Use each number exactly once, with + - * / and brackets. "
        "Reason inside <think> </think> tags. Then give only the expression inside <answer> </answer> tags, "
        "like this: <answer>(8 - 2) * 5</answer>"
    )
    return _task(question, numbers, target)


def easy_puzzles(seed: int, largest: int) -> Iterator[dict[str, str]]:
    """Every sum and difference of two distinct numbers up to `largest`, once each, in an order that `seed` fixes.

    No puzzle comes twice, so disjoint ranges of rows share none. Sums and differences alternate, or the mix in each
    small batch would drown the reward curve.
    """
    shuffler = random.Random(seed)
    pairs = list(combinations(range(largest, 0, -1), 2))
    sums, differences = (shuffler.sample(pairs, len(pairs)) for _ in range(2))
    for (a, b), (c, d) in zip(sums, differences, strict=True):
        yield _easy_puzzle(a, b, a + b)
        yield _easy_puzzle(c, d, c - d)


def _easy_puzzle(first: int, second: int, target: int) -> dict[str, str]:
    return _task(f"Make {target} from {first} and {second}, with + or -.", [first, second], target)
