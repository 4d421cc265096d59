import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trinity_ops.benchmarks import countdown as tasks
from trinity_ops.benchmarks.rewards import CountdownReward
from trinity_ops.verifiers import countdown as verifier

PUZZLE = json.dumps({"numbers": [3, 7], "target": 10})


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("<think>hm</think>\n<answer>\n7 + 3\n</answer>\n", 1.0),
        ("<answer>7 - 3</answer> no, <answer>(3) + 7</answer>", 1.0),
        ("<answer>7 + 3</answer> no, <answer>7 - 3</answer>", 0.1),
        ("<answer>7 + 3 = 10</answer>", 0.1),
        ("<answer>10</answer>", 0.1),
        ("<answer>7 3</answer>", 0.1),
        ("<answer>(7 + 3</answer>", 0.1),
        ("<answer>7 + 3)</answer>", 0.1),
        ("<answer>\u0667 + 3</answer>", 0.1),
        ("<answer>" + "(" * 5000 + "7 + 3" + ")" * 5000 + "</answer>", 0.1),
        ("<answer></answer>", 0.1),
        ("<answer>7 + 3", 0.0),
        ("7 + 3", 0.0),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_reward_is_on_trinitys_scale(reply, reward):
    assert CountdownReward()(response=reply, truth=PUZZLE) == {"score": reward}


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("7 + 3 = 10", 1.0),
        ("\n3+7</answer>", 1.0),
        ("7 + 3.\n1.", 1.0),
        ("7 + 3.5", 0.1),
        ("7 + 3 + 1", 0.1),
        ("So 7 + 3", 0.0),
    ],
)
def test_a_reply_can_continue_an_opened_tag(reply, reward):
    assert CountdownReward(answer_opened=True)(response=reply, truth=PUZZLE) == {"score": reward}


def _join(parts):
    left, sign, right, bracketed = parts
    return f"({left} {sign} {right})" if bracketed else f"{left}{sign}{right}"


expressions = st.recursive(
    st.integers(0, 99).map("<{}>".format),
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner, st.booleans()).map(_join),
    max_leaves=6,
)


@given(expressions)
def test_arithmetic_agrees_with_pythons_own(marked):
    text = marked.replace("<", "").replace(">", "")
    numbers = [int(part.partition(">")[0]) for part in marked.split("<")[1:]]
    try:
        value = eval(marked.replace("<", "F(").replace(">", ")"), {"F": Fraction})  # text that this test built
    except ZeroDivisionError:
        assert not verifier.solves(text, numbers, 0)
    else:
        assert verifier.solves(text, numbers, value)
        assert not verifier.solves(text, numbers, value + Fraction(1, 10**9))
        assert not verifier.solves(text, [*numbers, 1], value)


@given(st.text("0123456789+-*/(). <>/answer\n\u00b2", max_size=40), st.booleans())
def test_any_text_gets_a_reward(text, opened):
    reward = CountdownReward(opened)(response=text if opened else f"<answer>{text}</answer>", truth=PUZZLE)
    assert reward["score"] in (0.0, 0.1, 1.0)


@given(st.integers(0, 1000))
def test_easy_puzzles_are_solvable_repeatable_and_all_different(seed):
    rows = list(tasks.easy_puzzles(seed, largest=8))
    puzzles = [json.loads(row["answer"]) for row in rows]
    assert rows == list(tasks.easy_puzzles(seed, largest=8))
    assert len({(frozenset(puzzle["numbers"]), puzzle["target"]) for puzzle in puzzles}) == len(rows) == 56
    for puzzle in puzzles:
        assert any(verifier.solves(sign.join(map(str, puzzle["numbers"])), **puzzle) for sign in "+-")


@given(st.integers(0, 1000))
def test_only_the_target_tells_an_easy_sum_from_the_difference_after_it(seed):
    rows = list(tasks.easy_puzzles(seed, largest=8))
    for added, subtracted in zip(rows[::2], rows[1::2], strict=True):
        first, second = json.loads(added["answer"])["numbers"]
        assert json.loads(subtracted["answer"]) == {"numbers": [first, second], "target": first - second}
        assert added["question"].removesuffix(f"{first + second}.") == subtracted["question"].removesuffix(
            f"{first - second}."
        )
