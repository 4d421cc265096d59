"""Our `math` verifier beside Math-Verify alone. Give it JSON Lines with `response`, `answer` and `expected`."""

import json
import logging
import sys
from pathlib import Path

import math_verify

from trinity_ops.verifiers.references import reference_text
from trinity_ops.verifiers.verify import verify


def ours(reply, reference):
    return verify("math", None, reply, reference).correct


def math_verify_alone(reply, reference):
    """It finds a reference only in maths delimiters, so a bare one gets them."""
    delimited = reference if any(mark in reference for mark in ("$", "\\[", "\\boxed", "####")) else f"${reference}$"
    return math_verify.verify(math_verify.parse(delimited), math_verify.parse(reply))


logging.disable()
for path in map(Path, sys.argv[1:]):
    cases = [case for case in map(json.loads, path.read_text().splitlines()) if case.get("benchmark") != "countdown"]
    for judge in (ours, math_verify_alone):
        wrong = [c["expected"] for c in cases if judge(c["response"], reference_text(c["answer"])) != c["expected"]]
        print(
            f"{path.name}, {judge.__name__}: {len(cases) - len(wrong)} of {len(cases)} right, "
            f"{wrong.count(False)} false accepts, {wrong.count(True)} false rejects"
        )
