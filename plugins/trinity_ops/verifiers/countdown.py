"""Judge a Countdown reply in exact arithmetic. The reply is parsed, never evaluated."""

import json
import re
from collections import deque
from collections.abc import Sequence
from fractions import Fraction

from trinity_ops.base.readers.json_values import parse_json
from trinity_ops.verifiers.final_answer import FinalAnswer, Marking
from trinity_ops.verifiers.typesetting import normalised

MAX_EXPRESSION_LENGTH = 200  # also bounds the depth of brackets and the size of numbers
MAX_SEARCHED = 2000  # characters at the end of an answer

_TOKEN = re.compile(r"[0-9]+|\S")
_LEADING_ARITHMETIC = re.compile(r"(?:[\d\s+\-*/()]|[.,](?=\d))*")
# `^` and `%` are included so that an expression which uses them is refused whole, and not cut short there.
_ARITHMETIC = re.compile(r"(?:[\d +\-*/()^%]|\.(?=\d))+")
_ARROW = re.compile(r"[→⇒⟶⟹]|-+>|\\(?:to|implies|(?:[lL]ongr|[rR])ightarrow)\b")
_FRACTION = re.compile(r"\\frac\{([^{}]*)\}\{([^{}]*)\}")
# Only punctuation and plain words may stand beside an expression. Anything else is an operation, or a second guess.
_OPERATIONS = "or|mod|root|abs|floor|ceil|round(?:ed)?|squared|cubed|factorial|power|times|plus|minus|divided"
_MAY_PRECEDE = re.compile(rf"(?:^|[=:,;.\n\"'>]|(?<![\\\w])(?!(?:{_OPERATIONS})\b)(?<!root )[A-Za-z']+ ) *$")
_MAY_FOLLOW = re.compile(
    rf" *(?:$|[=\"'<]|\n(?!\s*[-+*/^] *[\d(])|[:,;.](?! *or\b)|(?<= )(?!(?:{_OPERATIONS})\b)[A-Za-z]{{2}})"
)


def whole_number(value: object) -> int:
    if not re.fullmatch(r"-?\d{1,18}(\.0+)?", text := str(value).strip()):
        raise ValueError(f"{value!r:.40} is not a whole number")
    return int(text.partition(".")[0])


def read_puzzle(answer: str) -> tuple[list[int], int]:
    """Return the numbers and the target."""
    try:
        puzzle = parse_json(answer)
        if isinstance(puzzle["numbers"], list):
            return [whole_number(number) for number in puzzle["numbers"]], whole_number(puzzle["target"])
    except (json.JSONDecodeError, KeyError, TypeError):
        pass
    raise ValueError(f'the answer {answer!r:.60} is not like {{"numbers": [3, 7], "target": 10}}')


def expression_in(answer: FinalAnswer) -> str:
    """Return the arithmetic in a final answer however it is typeset: the first if it was marked, or else the last.

    Return no text if that arithmetic is part of something else, as in `sqrt(4 + 5)`.
    """
    text = normalised(answer.text[-MAX_SEARCHED:]).replace("[", "(").replace("]", ")")
    text = re.sub(r"\\times|\\cdot|(?<=[\d)\s])x(?=\s*[\d(])", "*", text).replace(r"\div", "/")
    text = _ARROW.sub("=", text)
    text = re.sub(r" \((?=[A-Za-z]{2,} )", " ", text)  # this bracket opens a remark
    for _ in range(8):  # fractions nest, and the innermost goes first
        text = _FRACTION.sub(r"((\1)/(\2))", text)
    runs = [run for run in _ARITHMETIC.finditer(text) if re.search(r"[\d)]\s*[-+*/]", run[0].strip("* "))]
    if not runs:
        return text
    run = runs[-1 if answer.marking is Marking.NONE else 0]
    start = run.end() - len(run[0].lstrip())
    stands_alone = _MAY_PRECEDE.search(text[:start]) and _MAY_FOLLOW.match(text, run.end())
    return run[0].strip("* ") if stands_alone else ""


def leading_answer(reply: str) -> str | None:
    """Return the arithmetic on the first line of a reply that continues an <answer> tag which the prompt opened."""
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
