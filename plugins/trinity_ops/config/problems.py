"""Pydantic's errors in the user's own terms: their keys, and none of our types' names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

# Where a value may have one of several types, pydantic reports a problem for each, and names the type like a key.
_TYPE_NAME = re.compile(r"(?:constrained-)?(?:bool|int|float|str)|[a-z-]+\[.*\]")
_SHOULD_BE = {
    "a valid integer": ("int_parsing", "int_type", "int_from_float"),
    "a valid number": ("float_parsing", "float_type"),
    "text": ("string_type",),
    "a list": ("list_type", "tuple_type"),
    "a valid dictionary": ("dict_type", "model_type", "model_attributes_type"),
}

_Problem = Mapping[str, Any]


def describe_problems(problems: Sequence[_Problem]) -> list[str]:
    """Return one line for each value that is wrong."""
    by_value: dict[tuple[Any, ...], list[_Problem]] = {}
    for problem in problems:
        place = problem["loc"]
        first_type = next((depth for depth, part in enumerate(place) if _is_type_name(part)), len(place))
        by_value.setdefault(place[:first_type], []).append(problem)
    return [line for alternatives in by_value.values() for line in _describe_value(alternatives)]


def _describe_value(alternatives: list[_Problem]) -> list[str]:
    """Describe the problems of the type that fitted furthest, as that is the one that the user meant."""
    furthest = max(len(_keys(problem)) for problem in alternatives)
    by_place: dict[str, list[_Problem]] = {}
    for problem in alternatives:
        if len(keys := _keys(problem)) == furthest:
            by_place.setdefault(_place(keys), []).append(problem)
    lines = []
    for place, same_place in by_place.items():
        first, *others = dict.fromkeys(map(_complaint, same_place))
        text = " or ".join([first, *(other.removeprefix("Input should be ") for other in others)])
        if same_place[0]["type"] not in ("value_error", "missing"):
            text += f", not {same_place[0]['input']!r:.80}"
        lines.append(f"{place}: {text}" if place else text)
    return lines


def _is_type_name(part: str | int) -> bool:
    return isinstance(part, str) and bool(_TYPE_NAME.fullmatch(part))


def _keys(problem: _Problem) -> list[str | int]:
    return [part for part in problem["loc"] if not _is_type_name(part)]


def _place(keys: list[str | int]) -> str:
    """Name a value's place, such as `checks (item 2).measure`."""
    if keys[-1:] == ["[key]"]:
        return f"{_place(keys[:-2])} (a key)"
    return "".join(f" (item {key + 1})" if isinstance(key, int) else f".{key}" for key in keys).lstrip(". ")


def _complaint(problem: _Problem) -> str:
    kind = problem["type"]
    if kind == "missing":
        return "it is required"
    if kind == "too_short":
        return f"Input should have at least {problem['ctx']['min_length']} item(s)"
    if kind == "too_long":
        return f"Input should have at most {problem['ctx']['max_length']} item(s)"
    expected = next((words for words, kinds in _SHOULD_BE.items() if kind in kinds), None)
    return f"Input should be {expected}" if expected else str(problem["msg"]).removeprefix("Value error, ")
