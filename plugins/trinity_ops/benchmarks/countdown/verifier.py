"""Judge a Countdown reply in exact arithmetic. The reply is parsed, never evaluated."""

import re
from collections import deque
from collections.abc import Sequence
from fractions import Fraction

# Trinity's scale, so that reward curves compare with the published ones.
RIGHT, WRONG, NO_ANSWER = 1.0, 0.1, 0.0

MAX_EXPRESSION_LENGTH = 200  # also bounds the depth of brackets and the size of numbers

_TOKEN = re.compile(r"[0-9]+|\S")
_LEADING_ARITHMETIC = re.compile(r"(?:[\d\s+\-*/()]|[.,](?=\d))*")


def tagged_answer(reply: str) -> str | None:
    """The text of the last complete <answer></answer>."""
    head, closed, _ = reply.rpartition("</answer>")
    _, opened, answer = head.rpartition("<answer>")
    return answer if opened and closed else None


def leading_answer(reply: str) -> str | None:
    """The arithmetic on the first line of a reply that continues an <answer> tag which the prompt opened."""
    match = _LEADING_ARITHMETIC.match(reply.lstrip().partition("\n")[0])
    return match[0] if match and any(character.isdigit() for character in match[0]) else None


def solves(expression: str, numbers: Sequence[int], target: int) -> bool:
    if len(expression) > MAX_EXPRESSION_LENGTH:
        return False
    tokens = deque(_TOKEN.findall(expression))
    if sorted(int(token) for token in tokens if _is_number(token)) != sorted(numbers):
        return False
    try:
        return _sum(tokens) == target and not tokens
    except (ValueError, ZeroDivisionError):
        return False


def score(answer: str | None, numbers: Sequence[int], target: int) -> float:
    if answer is None:
        return NO_ANSWER
    return RIGHT if solves(answer, numbers, target) else WRONG


def _is_number(token: str) -> bool:
    return token.isascii() and token.isdigit()


def _sum(tokens: deque[str]) -> Fraction:
    value = _product(tokens)
    while tokens and tokens[0] in "+-":
        value = value + _product(tokens) if tokens.popleft() == "+" else value - _product(tokens)
    return value


def _product(tokens: deque[str]) -> Fraction:
    value = _factor(tokens)
    while tokens and tokens[0] in "*/":
        value = value * _factor(tokens) if tokens.popleft() == "*" else value / _factor(tokens)
    return value


def _factor(tokens: deque[str]) -> Fraction:
    token = tokens.popleft() if tokens else ""
    if _is_number(token):
        return Fraction(int(token))
    if token in ("+", "-"):  # Trinity's reward allows a sign too
        return _factor(tokens) if token == "+" else -_factor(tokens)
    if token == "(":
        value = _sum(tokens)
        if tokens and tokens.popleft() == ")":
            return value
    raise ValueError("not an arithmetic expression")
