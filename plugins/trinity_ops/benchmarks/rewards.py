"""Our verifiers as Trinity reward functions. Unlike success, a reward insists on the format."""

from typing import Any

from trinity.common.rewards.reward_fn import RewardFn

from trinity_ops.base.processes.stoppable import Stuck
from trinity_ops.verifiers import countdown, final_answer, mathematics


class CountdownReward(RewardFn):
    """Stands in for Trinity's `countdown_reward`, which hands the model's text to `eval`, and keeps its scale.

    :param answer_opened: the reply prefix is `<answer>`, so the answer is the arithmetic that the reply starts with.
    """

    def __init__(self, answer_opened: bool = False) -> None:
        self._answer_opened = answer_opened

    def __call__(self, response: str, truth: str, **_: Any) -> dict[str, float]:
        if self._answer_opened:
            answer = countdown.leading_answer(response)
        else:
            answer = final_answer.tagged(final_answer.conclusion(response))
        if answer is None:
            return {"score": 0.0}
        return {"score": 1.0 if countdown.solves(answer, *countdown.read_puzzle(truth)) else 0.1}


class BoxedAnswerReward(RewardFn):
    """1 for the right answer in the last \\boxed{} after the thinking, and otherwise 0.

    :param box_opened: the reply prefix ends with `\\boxed{`.
    :param think_opened: the reply prefix is `<think>`, so the reply starts inside its thinking.
    """

    def __init__(self, box_opened: bool = False, think_opened: bool = False) -> None:
        self._prefix = r"\boxed{" if box_opened else "<think>" if think_opened else ""

    def __call__(self, response: str, truth: str, info: dict[str, Any] | None = None, **_: Any) -> dict[str, float]:
        # Trinity does not say whether the model stopped, but a length limit seldom cuts a reply just after its box.
        box = final_answer.boxed(final_answer.conclusion(self._prefix + response, stopped=True))
        answer = final_answer.FinalAnswer(box or "", final_answer.Marking.WHOLE)
        try:
            right = mathematics.equals(answer, mathematics.reference_of(truth))
        except Stuck:
            right = False
            if info is not None:  # Trinity sums the result into the reward, so the count goes beside it
                info["verifier_timed_out"] = True
        return {"accuracy": float(right)}
