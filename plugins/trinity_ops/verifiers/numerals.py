"""Read a plain number exactly: a whole number, a decimal, a fraction or a mixed number."""

import re
from fractions import Fraction

# The digits are bounded, so that no reply can make us build a huge number.
_WHOLE = r"[1-9]\d{0,2}(?:(?:,\d{3}){1,20}|(?: \d{3}){1,20})|\d{1,400}"
_DECIMAL = rf"(?:(?:{_WHOLE})(?:\.\d{{1,400}})?|\.\d{{1,400}})(?:[eE][-+]?\d{{1,3}})?"
_DIVISOR = r"[1-9]\d{0,99}"
_NUMBER = re.compile(rf"([-+]?) ?(?:(\d{{1,400}}) (?=\d+/))?({_DECIMAL})(?: ?/ ?({_DIVISOR}))?", re.ASCII)
_LATEX_FRACTION = re.compile(r" ?\\frac ?(?:\{ ?(-?\d+) ?\}|(\d)) ?(?:\{ ?(\d+) ?\}|(\d))$")


def number_in(text: str) -> Fraction | None:
    """Return the number that is all of a normalised text."""
    if "\\" in text:
        text = _LATEX_FRACTION.sub(r" \1\2/\3\4", text).strip()
    if not (match := _NUMBER.fullmatch(text)):
        return None
    sign, whole, digits, divisor = match.groups()
    value = Fraction(digits.replace(",", "").replace(" ", "")) / int(divisor or 1)
    if whole:
        if value >= 1:  # more likely a product
            return None
        value += int(whole)
    return -value if sign == "-" else value
