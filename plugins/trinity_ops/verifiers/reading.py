"""Read what a final answer claims: an option's letter, and one or more values with their units.

A text is cut at its words and punctuation. What lies between them is maths, and the words tell which of it counts.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from trinity_ops.verifiers.final_answer import FinalAnswer, Marking
from trinity_ops.verifiers.numerals import number_in
from trinity_ops.verifiers.typesetting import normalised

MAX_LENGTH = 2000  # of a marked answer, and of the end of a conclusion that is searched

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8}
_SHORT_UNITS = "[ckm]m|[km]g|m[lL]|ft|lbs?|oz|mph|hr|[ap]m|[AP]M"
# Any other two letters are a product, as in 2 xy.
_SHORT_WORDS = "(?i:an|as|at|be|by|do|go|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we|sq)"
_WORD = (
    rf"(?:(?<![\w\\])(?:[A-Za-z]+'[a-z]*(?!\()|[A-Za-z]{{3,}}|{_SHORT_WORDS}"
    r"|[aAI](?= [a-z]{2})|(?<=[a-z]{2} )a(?= \d))"
    rf"|(?<![A-Za-z\\])(?:{_SHORT_UNITS})|(?<=\d )[mgL](?=/[sh]|[.,]?$|[.,]? [a-z]{{2}}))(?![A-Za-z\d_({{])"
    r"(?: ?/ ?[A-Za-z]+'?)*(?: ?\^\{-?\d\})?"
    r"|(?<=\w)[-/][a-z]{3,}\b|[^\W\d_A-Za-z\u0370-\u03ff]+"
)
_TOKEN = re.compile(
    r"(?P<opening>[({\[]|\\begin|\\langle)|(?P<closing>[)}\]]|\\end|\\rangle)"
    r"|(?<![\d.])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)"  # its commas part nothing
    rf"|(?P<word>{_WORD})|(?P<stop>[,;?\n\"]|\.(?!\d)|(?<! ):(?!\d)|(?<=[a-z]{{2}}) ?:)"
)
_OPERATOR_BEFORE = re.compile(r"(?:[+*^_]|[\d)}] ?-|\\cdot|\\times) ?$")
_OPERATOR_AFTER = re.compile(r" ?(?:[+*^=]|- |\\cdot|\\times|\\div)|-\d")
_REMARK = re.compile(r"(?<= )\(( ?(?:[^()]* )?(?:[A-Za-z]{3,}|or)(?: [^()]*)?)\)")
_DISPLAY = re.compile(r"\\\[.{1,500}?\\\]|\$\$[^$]{1,500}\$\$", re.DOTALL)
_MATHS = re.compile(r"\d|\\[a-zA-Z]|\w ?[-+/^=<>] ?\w")

_OPTION = re.compile(r"(?i:option |choice )?(?:\( ?([A-J]) ?\)[.:]?|([A-J]) ?(?:[).:](?= |$)|$|(?=because|since)))")
_NAMED_OPTION = re.compile(r"(?:\((?=[A-J]\))|(?i:option|choice|\bor|\band) |, )([A-J])\b")

# What the words around a value say of it.
_RESULT = re.compile(r"\b(?:is|are|was|be|equals?(?: to)?|gives|makes|leaves)(?: about| approximately)?[ :]*$")
_NEW_CLAUSE = re.compile(r"[,;.?\n]|\b(?:because|since|as|which|when|if)\b")
_ALTERNATIVE = re.compile(r"(?i)\W*(?:\S+ +){0,3}(?:or|maybe|perhaps|possibly)\b\W*(?:\S+ *){0,3}")
_LISTED = re.compile(r"(?:[^\W\d]+ )?,? ?(?:and|to)|(?!(?:of|in|for|per|by|at|on|after|over|with|from)$)[^\W\d]+")
_DENIED = re.compile(
    r"(?:\bnot|n't|\bnever|(?:more|less|greater|fewer|other) than)(?: be| equal(?: to)?)?$"
    r"|\b(?:minus|twice|(?:half|root) of)$"
)
_ALTERED = re.compile(
    r"or (?:more|less|fewer|so)\b|and (?:a|one)[ -](?:half|third|quarter)|(?:squared|cubed|factorial)\b"
)

_BASE = re.compile(r"(-?[\d.A-F]*\d[\d.A-F]*) ?_ ?\{? ?(\d+|[a-z]{3,}) ?\}?")
_DEGREES = re.compile(r"((?:.*= ?)?[-\d. ]*\d) ?(?:\^ ?\{? ?\\circ ?\}?|\\degree)(?: ?[CF]'?)?")


class Quantity(NamedTuple):
    text: str
    unit: str = ""  # the words after it, or its base
    percent: bool = False


class Claim(NamedTuple):
    text: str  # all of it, normalised
    option: str | None
    values: tuple[Quantity, ...]
    either: bool = False  # "or" joins the values


class _Piece(NamedTuple):
    before: str  # the words and punctuation since the last piece
    maths: str
    after: str


def read(answer: FinalAnswer) -> Claim:
    marking = answer.marking
    if marking is Marking.WHOLE and len(answer.text) > MAX_LENGTH:
        return Claim(answer.text, None, ())
    if marking is Marking.WHOLE:
        text = normalised(answer.text).replace("\n", " ")
        if re.fullmatch(r"-?[\d.]+(?: -?[\d.]+)+", text) and number_in(text) is None:  # a list, and no product
            text = text.replace(" ", ", ")
    else:
        text = _DISPLAY.sub(lambda display: display[0].replace("\n", " "), answer.text[-MAX_LENGTH:])
        text = normalised(re.sub(r"!+(?=[\s*]|$)", ".", text))
    if marking is Marking.NONE:
        text = next((line for line in reversed(text.split("\n")) if _MATHS.search(line) or _OPTION.match(line)), text)
    option, rest = _split_option(text.strip(), marking)
    pieces = _pieces(_REMARK.sub(r", \1,", rest), marking)
    chosen = _chosen(pieces, marking) if pieces else []
    if any(_DENIED.search(piece.before) or _ALTERED.match(piece.after) for piece in chosen):
        chosen = []
    either = any(re.search(r"\bor\b", piece.before) for piece in chosen[1:])
    return Claim(text, option, tuple(map(_quantity, chosen)), either)


def _split_option(text: str, marking: Marking) -> tuple[str | None, str]:
    """Return the one option that a text opens with or names, and the rest of the text."""
    named = set(_NAMED_OPTION.findall(text))
    if opening := _OPTION.match(text):
        letter = opening[1] or opening[2]
        return (letter, text[opening.end() :].strip()) if named <= {letter} else (None, text)
    sole = re.search(r"(?:\bis:?|(?i:option|choice)) \(?([A-J])(?:\)|[.:]|$)", text)
    if sole and named <= {sole[1]} and marking is not Marking.WHOLE and not re.search(r"\bnot\b|incorrect|wrong", text):
        return sole[1], text[sole.end() :].strip()
    return None, text


def _pieces(text: str, marking: Marking) -> list[_Piece]:
    """Cut a text at the words and punctuation that are outside all brackets, and return the maths between them."""
    cuts, depth = [(0, 0)], 0
    for token in _TOKEN.finditer(text):
        if token["opening"] or token["closing"]:
            depth = max(0, depth + (1 if token["opening"] else -1))
        elif not depth and (token["stop"] or (token["word"] and not _is_operand(token, text))):
            cuts.append(token.span())
    cuts.append((len(text), len(text)))
    spans = [
        (start, end)
        for (_, start), (end, _) in pairwise(cuts)
        if _MATHS.search(text, start, end) or (marking is Marking.WHOLE and re.search(r"\w", text[start:end]))
    ]
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    parts = [text[start:end].strip(" ") for start, end in pairwise(edges)]
    return [_Piece(*parts[index - 1 : index + 2]) for index in range(1, len(parts), 2)]


def _is_operand(word: re.Match[str], text: str) -> bool:
    """Whether letters take part in a formula, as in `abc + 2` or `3 pens * 4 = 12`."""
    before = text[max(0, word.start() - 8) : word.start()]
    return bool(_OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(text, word.end()))


def _chosen(pieces: list[_Piece], marking: Marking) -> list[_Piece]:
    """Return the piece that gives the answer, with those that are listed beside it.

    A marked answer gives the value that it opens with, unless its first clause goes on to a result. Any other
    sentence gives its last value.
    """
    first = len(pieces) - 1
    if marking is Marking.WHOLE or (marking is Marking.STATED and not re.search(r"\w", pieces[0].before)):
        first = 0
        for index, piece in enumerate(pieces[1:], start=1):
            if _NEW_CLAUSE.search(piece.before):
                break
            if _is_result(piece):
                first = index
    last = len(pieces) - 1 if marking is Marking.WHOLE else first
    while first and _is_listed(pieces[first], marking):
        first -= 1
    while last + 1 < len(pieces) and _is_listed(pieces[last + 1], marking):
        last += 1
    return pieces[first : last + 1]


def _is_result(piece: _Piece) -> bool:
    return bool(
        _RESULT.search(piece.before) or ("=" in piece.maths and not re.search(r"\b(?:and|or|for)\b", piece.before))
    )


def _is_listed(piece: _Piece, marking: Marking) -> bool:
    """Whether a piece forms a list, a choice, a range or a compound quantity with the one before it."""
    if len(piece.before) > 60:
        return False
    if _ALTERNATIVE.fullmatch(piece.before):
        return True
    if not piece.before.strip(",;\n "):  # but "On day 3, 42 were left" is no list
        return marking is not Marking.NONE or not piece.after[:1].isalpha()
    return bool(_LISTED.fullmatch(piece.before)) and not _is_result(piece)


def _quantity(piece: _Piece) -> Quantity:
    text = piece.maths.strip("*# ")
    if degrees := _DEGREES.fullmatch(text):
        text = degrees[1]
    unit = re.split(r"[,;.?\n]|\b(?:and|or)\b", piece.after)[0].strip()
    if based := _BASE.fullmatch(text):
        return Quantity(based[1], f"_{based[2]}")
    if percent := text.endswith("%"):
        text = text.removesuffix("%").strip()
    while scale := re.match(rf"(?i)({'|'.join(_SCALES)})s?(?![a-z]) ?", unit):
        head, equals, value = text.rpartition("=")
        factor, number = 10 ** _SCALES[scale[1].lower()], number_in(value.strip())
        text = head + equals + (f"({value}) \\cdot {factor}" if number is None else str(number * factor))
        unit = unit[scale.end() :]
    return Quantity(text, unit, percent)
