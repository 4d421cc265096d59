"""Verify a reply: whether its final answer is right and, apart from that, whether it kept to the format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trinity_ops.base.processes.stoppable import Stuck
from trinity_ops.verifiers import countdown, mathematics
from trinity_ops.verifiers.final_answer import boxed, final_answer, has_think_then_answer, tagged
from trinity_ops.verifiers.references import reference_text

_FORMATS: dict[str, Callable[[str], bool]] = {
    "answer_tags": lambda reply: tagged(reply) is not None,
    "think_and_answer_tags": has_think_then_answer,
    "boxed": lambda reply: boxed(reply) is not None,
}


@dataclass(frozen=True)
class Verification:
    correct: bool
    well_formed: bool | None  # None where the benchmark asks for no format
    timed_out: bool = False  # counts as not correct


def checked_reference(verifier: str, stored: Any) -> str:
    """Return a stored answer as text. Raise ValueError if no reply could be verified against it."""
    answer = reference_text(stored)
    if answer is None or _is_several(stored):
        raise ValueError(
            f"the answer {stored!r:.60} is a list, but not of one answer. Write an answer of several parts as one "
            "text, like '3, -8'"
        )
    if verifier == "countdown":
        countdown.read_puzzle(answer)
        return answer
    reference = mathematics.reference_of(answer)
    if verifier == "number" and mathematics.plain_number(reference) is None:
        raise ValueError(f"the answer {reference[:60]!r} is not a number written like -1,250.5")
    return answer


def _is_several(stored: Any) -> bool:
    return isinstance(stored, list) and (len(stored) != 1 or _is_several(stored[0]))


def verify(verifier: str, format_name: str | None, reply: str, answer: str, stopped: bool = False) -> Verification:
    """Verify a reply against the reference `answer`. `stopped` tells that the model ended the reply itself."""
    well_formed = _FORMATS[format_name](reply) if format_name else None
    given = final_answer(reply, stopped)
    if verifier == "countdown":
        return Verification(
            countdown.solves(countdown.expression_in(given), *countdown.read_puzzle(answer)), well_formed
        )
    try:
        return Verification(mathematics.equals(given, mathematics.reference_of(answer)), well_formed)
    except Stuck:
        return Verification(False, well_formed, timed_out=True)


def vote_of(verifier: str, reply: str, stopped: bool) -> str:
    """Return the answer that a reply votes for in maj@k, in one spelling. It is empty if the reply gives none."""
    given = final_answer(reply, stopped)
    if verifier != "countdown":
        return mathematics.canonical(given)
    expression = "".join(countdown.expression_in(given).split())
    return expression if re.fullmatch(r"[-+*/()\d]{1,200}", expression) else ""
