"""Rewrite an answer so that one meaning has one spelling, whether it came as LaTeX, Markdown, Unicode or Python."""

import re
import unicodedata

FUNCTIONS = "sqrt|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|pi"

_SYMBOLS = str.maketrans(
    dict.fromkeys("\u2212\u2013", "-")
    | {
        "\u2044": "/",
        "\u2019": "'",
        "\u2014": ", ",
        "。": ". ",
        "、": ", ",
        "°": r"^\circ ",
        "或": " or ",
        "和": " and ",
    }
    | {
        symbol: f"\\{name} "
        for symbol, name in zip(
            "\u00d7·⋅÷±≤≥⩽⩾≠≈∞\u222a∩∈∅√π\u03b1β\u03b3θλφω",
            "times cdot cdot div pm le ge le ge ne approx infty cup cap in emptyset sqrt pi "  # noqa: SIM905
            "alpha beta gamma theta lambda phi omega".split(),
            strict=True,
        )
    }
)
_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_TEXT = r"\\(?:text(?:normal|rm|bf|it|sf|tt)?|mathrm|mbox)\s*"

# After an amount of money, M is a million. A dollar sign that another follows may open maths, as in $2k + 1$.
_SCALED_MONEY = re.compile(
    rf"([$€£¥₹](?:(?<!\$)|(?<=\\\$)|(?![^$]*\$))[\d.,]+)(?: |\\,)?(?:{_TEXT}\{{ ?([kKMB]|bn) ?\}}|([kKMB]|bn)\b)"
)
_MONEY_SCALES = {"k": "thousand", "K": "thousand", "M": "million", "B": "billion", "bn": "billion"}

# Each pattern with its replacement, in order.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Layout, emphasis, currency, and GSM8K's notes for a calculator.
        (r"\{,\}|(?<=\d)(?:,?\\[, ]|,\\! ?)(?=\d{3}(?!\d))", ","),
        (r"(?s)\\begin\{((?:align|equation|gather)[a-z*]*)\}([^&]*)(?:&([^&]*))?\\end\{\1\}", r"\2\3"),
        (r"<<[^<>]*>>|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])\.?|\\!|\\?[$€£¥₹]|`", ""),
        (r"(?<=[\w)])( ?)\*\*\1(?=[\d(]|-\d)", "^"),
        (r"\*\*+|(?<!\\)\\[()\[\]]", " "),
        # A gap between two assignments parts them, as a comma would.
        (r"(?<=[\d}]) ?(?:\\q?quad|\\[ ;]|\\\\(?!.*\\end)) ?(?=[a-z](?:_\{?\w\}?)? ?=)", ", "),
        (r"\\(?:lor|vee)\b", " or "),
        (r"(?<!\\)\\[ ,;:]|\\q?quad\b|~", " "),
        (rf"\\(?:mathbf|mathit|boldsymbol|bm|underline)\s*{_GROUP}", r" \1 "),
        (r"\{\\(?:rm|bf)\s+([^{}]*)\}", r"\\text{\1}"),
        (r"\\[dtc]frac", r"\\frac"),
        # Upright text is words, but for the constants e and i and the options' letters. One letter is a unit.
        (rf"(?<=[\d}}])\s*{_TEXT}\{{\s*([a-df-hj-zA-Z])\s*\}}", r" \1' "),
        (rf"{_TEXT}{_GROUP}(?=\^)", r" \1"),
        (rf"{_TEXT}{_GROUP}", r" \1 "),
        (r"(?i)(?<![a-z])([ap])\.m\b\.?", r" \1m"),
        (r"(?<=\d)(?:st|nd|rd|th|\^\{\s*(?:st|nd|rd|th)\s*\})(?![a-z])", ""),
        (r"\b(sq|cu)\.", r"\1"),
        (r"\\%|\b(?:percent|per cent)\b", "%"),
        (r"\bnegative (?=\d)", "-"),
        # Python's and a keyboard's maths.
        (r"\b(?:np|numpy|math|sympy)\.(?=[a-z])", ""),
        (rf"(?<![\\a-zA-Z])(pi\b|(?:{FUNCTIONS})(?=\s?[(\d_^{{]))", r"\\\1"),
        (r"(?i)(?<![\\a-z])inf(?:inity)?\b", r"\\infty"),
        (r"\\sqrt\s*(?:\(((?:[^()]|\([^()]*\))*)\)|(\d+(?:\.\d+)?))", r"\\sqrt{\1\2}"),
        (r"\^(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"<=|\\leq(?:slant)?(?![a-z])", r"\\le "),
        (r">=|\\geq(?:slant)?(?![a-z])", r"\\ge "),
        (r"[^\S\n]+", " "),
    )
]


def normalised(text: str) -> str:
    if not text.isascii():
        # NFKC alone would turn 2³ into 23, and 1½ into 11/2.
        text = re.sub("[⁰¹²³⁴-⁹⁻ⁿ]+", r"^{\g<0>}", text)
        text = re.sub("[₀-₉]+", r"_{\g<0>}", text)
        text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", text)
        text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    text = re.sub(r"\s{2,}", lambda gap: "\n" if "\n" in gap[0] else " ", text)
    text = _SCALED_MONEY.sub(lambda money: f"{money[1]} {_MONEY_SCALES[money[2] or money[3]]} ", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()
