"""The verifier as a Trinity reward function."""

import json
from typing import Any

from trinity.common.rewards.reward_fn import RewardFn

from trinity_ops.benchmarks.countdown import verifier


class CountdownReward(RewardFn):
    """Stands in for Trinity's `countdown_reward`, which hands the model's text to `eval`.

    :param answer_opened: the reply prefix is `<answer>`, so the answer is the arithmetic that the reply starts with.
    """

    def __init__(self, answer_opened: bool = False) -> None:
        self._find_answer = verifier.leading_answer if answer_opened else verifier.tagged_answer

    def __call__(self, response: str, truth: str, **_: Any) -> dict[str, float]:
        puzzle = json.loads(truth)
        return {"score": verifier.score(self._find_answer(response), puzzle["numbers"], puzzle["target"])}
