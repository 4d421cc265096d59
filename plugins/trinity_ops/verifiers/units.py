"""Compare the words that follow two values. An abbreviation has one meaning, so `m` is never miles."""

import re

# Each measure's name, and then its other spellings. A plural's s is left off.
_SPELLINGS = (
    "millimeter mm, centimeter cm, meter m, kilometer km, inch in inche, foot ft feet, yard yd, mile mi, "
    "milligram mg, gram g, kilogram kg, pound lb, ounce oz, milliliter ml, liter l, gallon gal, "
    "second s sec, minute min, hour h hr, day d, week wk, month mo, year yr, dollar usd, cent, "
    "degree deg, radian rad, newton n, joule j, watt w, volt v, kelvin k, hertz hz"
)
_MEASURES = {spelling: row.split()[0] for row in _SPELLINGS.split(", ") for spelling in row.split()}

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b(?:to|the|of|due)\b|['{}]", ""),
        (r"(?<=met|lit)re", "er"),
        (r"\bmph\b", "mile per hour"),
        (r"\bkph\b", "km per hour"),
        (r"/|\b(?:an?|each|every)\b", " per "),
        (r"\b(?:square|sq) (\w+)|(\w+) squared\b", r"\1\2^2"),
        (r"\b(?:cubic|cu) (\w+)|(\w+) cubed\b", r"\1\2^3"),
    )
]


def is_measure(word: str) -> bool:
    return _name(word.lower().removesuffix("'")) in _MEASURES


def same_unit(given: str, expected: str) -> bool:
    """Whether two units may be one. A unit may be left out, abbreviated or cut short, but no word may be replaced."""
    if not (given and expected):
        return True
    short, long = sorted((_terms(given), _terms(expected)), key=len)
    rest = long[len(short) :]
    if short and rest and (rest[0] == "per" or rest[0].startswith("^")):  # a rate or a power is another unit
        return False
    return short == long[: len(short)]


def _terms(unit: str) -> list[str]:
    unit = unit.lower()
    for pattern, replacement in _REWRITES:
        unit = pattern.sub(replacement, unit)
    return [_name(term) for term in re.findall(r"[_^]-?\d+|[^\W\d]+", unit)]


def _name(word: str) -> str:
    singular = word.removesuffix("s") if len(word) > 2 else word
    return _MEASURES.get(singular, singular)
