"""Whether a final answer equals a reference. Plain numbers are compared here, exactly; only the rest needs sympy."""

import re
from fractions import Fraction
from functools import lru_cache

from trinity_ops.base.processes import stoppable
from trinity_ops.verifiers.final_answer import FinalAnswer, Marking, final_answer
from trinity_ops.verifiers.numerals import number_in
from trinity_ops.verifiers.reading import Claim, Quantity, read
from trinity_ops.verifiers.units import same_unit

_EQUALS = re.compile(r"(?<![<>!])=(?![^{]*\})|\\approx|(?<=^[a-zA-Z]) ?\\in\b")
_NAME = re.compile(r"\\?[a-zA-Z]+(?:_\{[^{}]*\}|_\w)? ?(?:\([a-z, ]*\))? ?")
# The letters in a formula that are no unknowns: subscripts, commands, calls, words, a times sign, and units.
_NO_UNKNOWN = re.compile(
    r"_\{[^{}]*\}|_\w|\\[a-zA-Z]+|(?<!\w)[a-zA-Z]\([^()]*\)|[A-Za-z]{3,}|\w'|\b(?:of|in|d[a-z])\b"
    r"|(?<![a-zA-Z])x ?(?=[\d(])|(?<=\d) ?(?:[ckm]m|kg|ft|hr)|(?<=\d )[mgL]"
)
_SEVERAL_IN_ONE = re.compile(r"^(?:\\?[({\[]|\\begin)|\\pm|[<>]|\\[lg]e\b")
_BARE_SUM = re.compile(r"[\d.,]+(?: ?(?:[-+*x]|\\times|\\div) ?[\d.,]+)+")
_CLOCK_TIME = re.compile(r"\d{1,2}:[0-5]\d")


def reference_of(answer: str) -> str:
    """Return the final answer of a reference, which may be a whole worked solution, as GSM8K's are."""
    _, marked, last = answer.rpartition("####")
    reference = (last if marked else final_answer(answer).text).strip()
    if not reference:
        raise ValueError("the reference answer is empty")
    return reference


def plain_number(reference: str) -> Fraction | None:
    """Return a reference's value if it is one number, with or without a unit."""
    if (number := number_in(reference)) is not None:
        return number
    values = _read_reference(reference).values
    return number_in(values[0].text) if len(values) == 1 and not values[0].qualified else None


def equals(answer: FinalAnswer, reference: str) -> bool:
    """Whether the answer equals the reference. Raises `stoppable.Stuck` if sympy cannot decide in time."""
    if (number := number_in(answer.text)) is not None and number == number_in(reference):
        return True
    given, expected = read(answer), _read_reference(reference)
    if _squeezed(given.text) == _squeezed(expected.text):
        return bool(given.text)
    if given.option and expected.option and given.option != expected.option:
        return False
    if expected.option and not (given.values and expected.values):
        return given.option == expected.option
    if not expected.values:  # it is words
        return _words(re.split(r"[,.;] (?:because|since|as)\b|\. ", given.text)[0]) == _words(expected.text)
    if not given.values or not _same_qualifier(given.values[0], expected.values[0]):
        return False
    return _same_values(given, expected, answer.marking)


def canonical(answer: FinalAnswer) -> str:
    """Return a text that is the same for answers that differ only in how they are written, or none for no answer."""
    if (number := number_in(answer.text)) is not None:
        return str(number)
    claim = read(answer)
    if claim.option or not claim.values:
        return claim.option or ("" if answer.marking is Marking.NONE else _words(claim.text)[:200])
    if claim.values[0].qualified or any(_is_constraint(value.text) for value in claim.values):
        return _squeezed(claim.text).casefold()[:200]
    sides = [_EQUALS.split(value.text)[-1].strip() for value in claim.values]
    return ", ".join(sorted({_squeezed(side) if (n := number_in(side)) is None else str(n) for side in sides}))


@lru_cache(maxsize=4096)
def _read_reference(reference: str) -> Claim:
    return read(FinalAnswer(reference, Marking.WHOLE))


def _same_qualifier(given: Quantity, expected: Quantity) -> bool:
    """Whether the words before two values agree, where they are part of either answer."""
    if not (given.qualified or expected.qualified):
        return True
    said, wanted = (re.findall(r"\w+", value.before.casefold()) for value in (given, expected))
    return said == wanted if given.qualified else said[-len(wanted) :] == wanted


def _same_values(given: Claim, expected: Claim, marking: Marking) -> bool:
    if len(expected.values) == 1:
        (one,) = expected.values
        # An answer that offers several values is right only if each of them is.
        if all(_same_quantity(value, one, marking) for value in given.values):
            return True
        if len(given.values) == 1 or not _SEVERAL_IN_ONE.search(one.text):
            return False
        if one.text.startswith("(") and len(named := _by_name(given)) == len(given.values):
            # Only coordinates have an order that is known without the question.
            names = sorted(named)
            in_order = names == list(named) or set(names) <= set("xyz")
            return in_order and _equivalent(f"({', '.join(named[name] for name in names)})", one.text)
    if len(given.values) == len(expected.values):
        pairs = list(zip(given.values, expected.values, strict=True))
        if all(_same_quantity(value, other, marking) for value, other in pairs):
            return True
        if any(other.unit for _, other in pairs):  # 2 hours 30 minutes has an order
            return False
    return _equivalent(_joined(given), _joined(expected))


def _by_name(claim: Claim) -> dict[str, str]:
    """Return the values that a claim assigns, as in `x = 2, y = 3`, by their names."""
    equations = [value.text.partition("=") for value in claim.values]
    return {name.strip("\\ "): value for name, _, value in equations if value and _NAME.fullmatch(name)}


def _joined(claim: Claim) -> str:
    return (" or " if claim.either else ", ").join(value.text for value in claim.values)


def _same_quantity(given: Quantity, expected: Quantity, marking: Marking) -> bool:
    if not same_unit(given.unit, expected.unit):
        return False
    answer, reference = _compared_sides(given.text, expected.text)
    if answer != given.text and _is_constraint(given.text) and not _same_value(given.text.split("=")[0], reference):
        return False  # but an identity, such as 2(x + 1) = 2x + 2, stands for each of its sides
    if marking is Marking.NONE and _BARE_SUM.fullmatch(answer):
        return False  # a sum that the reply never worked out
    if _same_value(answer, reference):
        return True
    if given.percent == expected.percent:
        return False
    percentage, other = (answer, reference) if given.percent else (reference, answer)
    if any(map(_is_count, (_hundredth(percentage), other))):
        return False  # 50% is right for 50 and for 0.5, and 100% for 1, but 2500% is not for 25
    return _same_value(_hundredth(answer), reference) if given.percent else _same_value(answer, _hundredth(reference))


def _is_count(text: str) -> bool:
    """Whether a text is a whole number that is too large to be a share."""
    number = number_in(text)
    return number is not None and number.denominator == 1 and abs(number) > 1


def _is_constraint(text: str) -> bool:
    """Whether a text is an equation that is not solved, as `x + y = 5` is."""
    sides = _EQUALS.split(text)
    if len(sides) != 2:
        return False
    left = _NO_UNKNOWN.sub(" ", sides[0])
    return bool(re.search(r"[a-zA-Z]", left) and re.search(r"[-+*/^\d]|\} ?\{", left))


def _hundredth(text: str) -> str:
    number = number_in(text)
    return f"({text})/100" if number is None else f"{text}e-2" if re.fullmatch(r"[\d.]+", text) else str(number / 100)


def _compared_sides(answer: str, reference: str) -> tuple[str, str]:
    """Return what is compared. Unless both are equations, an equation stands for its result."""
    sides, expected = ([side.strip() for side in _EQUALS.split(text)] for text in (answer, reference))
    if len(expected) > 1:
        is_named = _NAME.fullmatch(expected[0]) and len(sides) == 1
        return answer, expected[-1] if is_named else reference
    if re.search(r"\\approx[^=]*$", answer) and not re.fullmatch(r"-?[\d,.]+", reference):
        exact = sides[-2]  # an exact reference is compared with the value before its rounding
        if re.search(r"\d|\\pi", exact) and "." not in exact:
            return exact, reference
    return sides[-1], reference


def _same_value(answer: str, reference: str) -> bool:
    if _squeezed(answer) == _squeezed(reference):
        return bool(answer)
    if _CLOCK_TIME.fullmatch(answer) and _CLOCK_TIME.fullmatch(reference):  # as ratios, 2:15 would equal 4:30
        return answer.lstrip("0") == reference.lstrip("0")
    given, expected = number_in(answer), number_in(reference)
    if given is not None and expected is not None:
        both = answer + reference
        may_be_rounded = (
            "." in both and ("/" in both or "frac" in both) and abs(given - expected) * 1000 < abs(expected)
        )
        if given == expected or not may_be_rounded:
            return given == expected
    return bool(answer) and _equivalent(answer, reference)


def _equivalent(answer: str, reference: str) -> bool:
    return bool(stoppable.call("trinity_ops.verifiers.symbolic.equivalent", answer, reference))


def _squeezed(text: str) -> str:
    """Return a text without its spaces, but for those that part two numbers."""
    return re.sub(r"(?<![\d,]) | (?!\d)", "", text.rstrip(". "))


def _words(text: str) -> str:
    return " ".join(text.casefold().strip(".\"'() ").split())
