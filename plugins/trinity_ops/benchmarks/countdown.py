"""Countdown puzzles as Trinity tasks: a `question`, and an `answer` that holds the puzzle as JSON."""

import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from trinity_ops.verifiers.countdown import whole_number


def _task(question: str, numbers: Sequence[int], target: int) -> dict[str, str]:
    return {"question": question, "answer": json.dumps({"numbers": list(numbers), "target": target})}


def as_task(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Word a row of `nums` and `target`, unless it is a task already."""
    if "question" in row or "nums" not in row:
        return row
    listed = row["nums"] if isinstance(row["nums"], list) else re.split(r"[\s,;]+", row["nums"].strip("[]() "))
    numbers, target = [whole_number(number) for number in listed], whole_number(row["target"])
    question = (
        f"Make {target} from the numbers {numbers}. Use each number exactly once, with + - * / and brackets. "
        "Reason inside <think> </think> tags. Then give only the expression inside <answer> </answer> tags, "
        "like this: <answer>(8 - 2) * 5</answer>"
    )
    return _task(question, numbers, target)


def easy_puzzles(seed: int, largest: int) -> Iterator[dict[str, str]]:
    """Yield every sum and difference of two distinct numbers up to `largest`, once each, in an order that `seed` fixes.

    No puzzle comes twice, so disjoint ranges of rows share none. Each sum is followed by the difference of the same
    numbers, so that a small batch shows a model that the target alone decides between them.
    """
    pairs = list(combinations(range(largest, 0, -1), 2))
    for first, second in random.Random(seed).sample(pairs, len(pairs)):
        for target in (first + second, first - second):
            yield _task(f"Use {first} and {second} to make {target}.", [first, second], target)
