"""Compare two LaTeX answers with math-verify, its known misjudgements mended. Runs only in a stoppable process."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import math_verify
import sympy
from math_verify import grader, parser

DIGITS = 50
ROUNDED = 1e-5  # 0.333333 stands for 1/3, and 0.333 does not

_E_NOTATION = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)(?![\w.])")
_SET_BUILDER = re.compile(r"\\?\{ ?[a-z] ?(?:\\in ?\\mathbb ?\{R\} ?)?(?:\||:|\\mid)(.*?)\\?\}")
_BASE = re.compile(r"(?<![\w\\])(\d+)_\{?(\d+)\}?")

_LATEX = math_verify.LatexExtractionConfig()
# Its own removal of units also eats trailing variables, so that 2t equals 2.
_LATEX = replace(_LATEX, boxed_match_priority=0, normalization_config=replace(_LATEX.normalization_config, units=False))

_upstream_numeric_eq = grader.sympy_numeric_eq


def _numeric_eq(a: Any, b: Any, *precision: int) -> bool:
    """Compare with a relative tolerance. math-verify's is absolute, so that all tiny numbers are equal."""
    if not all(isinstance(side, sympy.Expr) and side.is_number for side in (a, b)):
        return bool(_upstream_numeric_eq(a, b, *precision))
    exact = [
        side.doit().xreplace({n: sympy.Rational(str(n)) for n in side.atoms(sympy.Float)}).doit() for side in (a, b)
    ]
    if exact[0] == exact[1]:
        return True
    approximate = any(side.has(sympy.Float) for side in (a, b)) and not all(map(_has_finite_decimals, exact))
    if not approximate and all(side.is_Rational for side in exact):
        return False
    first, second = (side.evalf(DIGITS) for side in exact)
    if not (first.is_finite and second.is_finite):
        return False
    return bool(
        abs(first - second) <= (ROUNDED if approximate else 10.0 ** (10 - DIGITS)) * max(abs(first), abs(second))
    )


def _has_finite_decimals(value: Any) -> bool:
    return bool(value.is_Rational and pow(10, value.q.bit_length(), value.q) == 0)


grader.sympy_numeric_eq = _numeric_eq
# It guesses this from the spacing, and then takes the i of "3 i" and the i of "3i" for different symbols.
parser.should_treat_as_complex = lambda _: False
# Where it cannot parse a text, it would take what follows the last equals sign for all of it.
parser.get_last_eq = lambda text: text


def _parse(text: str) -> list[Any]:
    if condition := _SET_BUILDER.fullmatch(text):
        text = condition[1]
    text = _E_NOTATION.sub(r"\1 \\times 10^{\2}", text.replace("%", ""))
    text = _BASE.sub(r"(\1 b_{\2})", text)  # it would drop a numeral's base
    alternatives = text.split(" or ")
    if len(alternatives) > 1:
        ranges = [_as_range(_parse(each)) for each in alternatives]
        if all(each is not None for each in ranges):
            return [sympy.Union(*ranges)]
    boxed = rf"\boxed{{{', '.join(alternatives)}}}"
    return list(math_verify.parse(boxed, [_LATEX], extraction_mode="first_match", parsing_timeout=0))


def _as_range(parsed: list[Any]) -> Any:
    """Return an interval, or a solved inequality such as 2 < x < 3, as a set. Return None for anything else."""
    value: Any = parsed[0] if parsed else None
    if isinstance(value, sympy.Interval):
        return value
    if grader.is_relation(value) and not grader.is_equation(value):
        sides = [side for each in value.atoms(sympy.Rel) for side in each.args]
        if all(side.is_Symbol or side.is_number for side in sides):  # or repeating the question would do
            with suppress(NotImplementedError, TypeError, ValueError):
                return value.as_set()
    return None


def equivalent(answer: str, reference: str) -> bool:
    """Whether two normalised answers are equal. A solved inequality equals its interval."""
    expected, given = _parse(reference), _parse(answer)
    if expected and isinstance(expected[0], sympy.Set) and (interval := _as_range(given)) is not None:
        given = [interval]
    return bool(math_verify.verify(expected, given, timeout_seconds=None))
