"""Verify a reply: whether its final answer is right and, apart from that, whether it kept to the format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trinity_ops.base.processes.stoppable import Stuck
from trinity_ops.base.readers.tables import as_text
from trinity_ops.verifiers import countdown, mathematics
from trinity_ops.verifiers.final_answer import boxed, final_answer, has_think_then_answer, tagged

_FORMATS: dict[str, Callable[[str], bool]] = {
    "answer_tags": lambda reply: tagged(reply) is not None,
    "think_and_answer_tags": has_think_then_answer,
    "boxed": lambda reply: boxed(reply) is not None,
}
_LIST_OF_ONE = re.compile(r"""\[(["'])([^"']*)\1\]""")


@dataclass(frozen=True)
class Verification:
    correct: bool
    well_formed: bool | None  # None where the benchmark asks for no format
    timed_out: bool = False  # counts as not correct


def reference_text(value: Any) -> str:
    """Return a stored reference as text. A list of one is that one, also where a CSV file holds it as text."""
    if isinstance(value, list):
        if len(value) != 1 or value[0] is None:
            raise ValueError(
                f"the answer {value!r:.60} is a list, but not of one answer. Write an answer of several parts as one "
                "text, like '3, -8'"
            )
        return reference_text(value[0])
    text = as_text(value).strip()
    quoted = _LIST_OF_ONE.fullmatch(text)
    return quoted[2].replace("\\\\", "\\") if quoted else text


def check_reference(verifier: str, answer: str) -> None:
    """Raise ValueError if no reply could be verified against `answer`."""
    if verifier == "countdown":
        countdown.read_puzzle(answer)
        return
    reference = mathematics.reference_of(answer)
    if verifier == "number" and mathematics.plain_number(reference) is None:
        raise ValueError(f"the answer {reference[:60]!r} is not a number written like -1,250.5")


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
