"""The guard changes how Trinity's rewards are run, and never what they give."""

import random

import pytest
from trinity.common.rewards import REWARD_FUNCTIONS

from trinity_ops.trinity_adapter.guarded_reward import GuardedReward

ANSWERS = ["18", "18.00", "$18", "-18", "1,800", "50%", r"\boxed{18}", r"$\frac{1}{2}$", "0.5", "2*9", "many", ""]
LAYOUTS = [
    "<think>So 7.</think><answer>{}</answer>",
    "<answer> {} </answer>",
    "It is 3 + 4.\n#### {}",
    r"$\boxed{{{}}}$",
]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("name", "arguments"), [("math_reward", {}), ("math_reward", {"pattern": "<answer>"}), ("accuracy_reward", {})]
)
def test_the_reward_is_the_one_that_training_gives(name, arguments):
    reward, chance = REWARD_FUNCTIONS.get(name)(**arguments), random.Random(0)
    guard, accuracies = GuardedReward(reward, arguments, "accuracy"), set()
    for _ in range(150):
        response, truth = (chance.choice(LAYOUTS).format(chance.choice(ANSWERS)) for _ in range(2))
        expected = reward(response=response, truth=truth)
        assert guard(response=response, truth=truth) == expected, (response, truth)
        accuracies.add(expected["accuracy"])
    assert accuracies == {0, 1}
