"""Read what a final answer claims: an option's letter, and one or more values with their units.

A text is cut at its words and punctuation. What lies between them is maths, and the words tell which of it counts.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from trinity_ops.verifiers.final_answer import FinalAnswer, Marking
from trinity_ops.verifiers.numerals import number_in
from trinity_ops.verifiers.typesetting import normalised
from trinity_ops.verifiers.units import is_measure

MAX_LENGTH = 2000  # of a marked answer, and of the end of a conclusion that is searched

_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
    "万": 10**4,
    "亿": 10**8,
}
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
_RESULT = re.compile(
    r"\b(?:is|are|was|be|equals?(?: to)?|gives|makes|leaves|results in)(?: about| approximately)?[ :]*$"
)
_NEW_CLAUSE = re.compile(r"[,;.?\n]|\b(?:because|since|as|which|when|if)\b")
_ALTERNATIVE = re.compile(r"(?i)\W*(?:\S+ +){0,3}(?:or|maybe|perhaps|possibly)\b\W*(?:\S+ *){0,3}")
_LISTED = re.compile(r"(?:[^\W\d]+ )?,? ?(?:and|to)|through|versus")
_CHANGE = re.compile(r"\b(?:rose|rises|fell|falls|grew|grows|(?:increas|decreas|chang)e[sd]|drops|dropped) from$")
# A value after these words may be the setting of the one before it. After those in `unsure`, either may be meant.
_SETTING = re.compile(
    r"(?:out )?of|[^.;?\n]*\b(?:because|since|if|when)\b[^,.;?\n]*"
    r"|[^,.;?\n]*\b(?:after|before|during|over|per|every|on|(?P<unsure>for|in|at|with))(?: the| all| each)?"
)
_OPENS_SETTING = re.compile(r"(?i)\b(?:after|before|during|over|on|for|in|at|with)(?: the| all| each)?$")
_OPENS_SUBJECT = re.compile(r"(?i)(?:^|[,.\n]|\b(?:the|so|thus|all|his|her|their))$")
# The only words before a value in a box that say nothing of it.
_LEAD_IN = re.compile(
    rf"(?i){_RESULT.pattern}|(?:\b(?:has|have)|:)$|^\W*(?:about|approximately|approx|exactly|answer|total|and|or)?\W*$"
)
_DENIED = re.compile(
    r"(?i)(?:\bnot|n't|\bnever|\bthan(?: or equal to)?)(?: be| equal(?: to)?)?$"
    r"|\b(?:at (?:least|most)|over|under|above|below|except(?: for)?|plus|minus|times|twice)$"
    r"|(?:^|\b(?:is|are|be) )up to$|\b(?:half|third|quarter|root|multiples?) of$"
)
_PART = r"(?:half|halve|third|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand|million)th)"
_ALTERED = re.compile(
    r"or (?:more|less|fewer|so)\b|and (?:a|one)[ -](?:half|third|quarter)|(?:squared|cubed|factorial)\b"
    rf"|at (?:least|most)\b|(?:\w+ )?below zero|-?{_PART}(?:s\b|\W*$| of\b)|[MBk]'(?!\w)"
)

_BASE = re.compile(r"(-?[\d.A-F]*\d[\d.A-F]*) ?_ ?\{? ?(\d+|[a-z]{3,}) ?\}?")
_DEGREES = re.compile(r"((?:.*= ?)?[-\d. ]*\d) ?(?:\^ ?\{? ?\\circ ?\}?|\\degree)(?: ?[CF]'?)?")


class Quantity(NamedTuple):
    text: str
    unit: str = ""  # the words after it, or its base
    percent: bool = False
    before: str = ""  # the words that lead up to it
    qualified: bool = False  # those words are part of the answer, as in "March 5"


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
    values = [_quantity(piece) for piece in chosen]
    if values and marking is Marking.WHOLE and not _LEAD_IN.search(chosen[0].before):
        values[0] = values[0]._replace(qualified=True)
    return Claim(text, option, tuple(values), either)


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
    sentence gives its last value that is not a mere setting.
    """
    opens = marking is Marking.WHOLE or (marking is Marking.STATED and not re.search(r"\w", pieces[0].before))
    first = 0 if opens else _main_value(pieces)
    if first is None:
        return []
    if opens:
        for index, piece in enumerate(pieces[1:], start=1):
            if _NEW_CLAUSE.search(piece.before):
                break
            if _is_result(piece):
                first = index
    last = len(pieces) - 1 if marking is Marking.WHOLE else first
    while first and _is_listed(pieces[first - 1], pieces[first], marking):
        first -= 1
    while last + 1 < len(pieces) and _is_listed(pieces[last], pieces[last + 1], marking):
        last += 1
    return pieces[first : last + 1]


def _main_value(pieces: list[_Piece]) -> int | None:
    """Return the index of a sentence's main value, as 250 in "he has 250 after 5 weeks", or None in doubt."""
    last = index = len(pieces) - 1
    unsure = False
    while index and not _is_result(pieces[index]) and (setting := _SETTING.fullmatch(pieces[index].before[:200])):
        unsure = unsure or bool(setting["unsure"])
        index -= 1
    if index == last or _OPENS_SETTING.search(pieces[index].before):  # "After 5 weeks he sells it for 48"
        return last
    return None if unsure or _OPENS_SUBJECT.search(pieces[index].before) else index


def _is_result(piece: _Piece) -> bool:
    return bool(
        _RESULT.search(piece.before) or ("=" in piece.maths and not re.search(r"\b(?:and|or|for)\b", piece.before))
    )


def _is_listed(earlier: _Piece, piece: _Piece, marking: Marking) -> bool:
    """Whether a piece forms a list, a choice, a range or a compound quantity with the one before it."""
    if len(piece.before) > 60:
        return False
    if _ALTERNATIVE.fullmatch(piece.before):
        return True
    if not piece.before.strip(",;\n "):  # but "On day 3, 42 were left" is no list
        return marking is not Marking.NONE or not piece.after[:1].isalpha()
    if _is_result(piece) or _CHANGE.search(earlier.before):  # "it rose from 10 to 15" is no range
        return False
    is_compound = is_measure(piece.before) and piece.before != "in"  # "2 hours 30 minutes"
    return is_compound or bool(_LISTED.fullmatch(piece.before))


def _quantity(piece: _Piece) -> Quantity:
    text = piece.maths.strip("*# ")
    if degrees := _DEGREES.fullmatch(text):
        text = degrees[1]
    unit = re.split(r"[,;.?\n]|\b(?:and|or)\b", piece.after)[0].strip()
    if based := _BASE.fullmatch(text):
        return Quantity(based[1], f"_{based[2]}", before=piece.before)
    if percent := text.endswith("%"):
        text = text.removesuffix("%").strip()
    while scale := re.match(rf"(?i)({'|'.join(_SCALES)})s?(?![a-z]) ?", unit):
        head, equals, value = text.rpartition("=")
        factor, number = _SCALES[scale[1].lower()], number_in(value.strip())
        text = head + equals + (f"({value}) \\cdot {factor}" if number is None else str(number * factor))
        unit = unit[scale.end() :]
    return Quantity(text, unit, percent, piece.before)
