"""Find the part of a reply that gives its final answer, in any of the usual forms."""

import re
import string
from enum import Enum, auto
from typing import NamedTuple

MAX_MARKERS = 50  # boxes or phrases that are looked at, from the end of a reply

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{(?!\s*\})|[ \t]+([^\s${}]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_LAYOUT = r"(?:[\s,;$*&]|\\[\\,; ()\[\]]|\\q?quad|[a-z](?:_\{?\w\}?)?\s*=)*"  # such as `$, $x_2 = `
# "Or" offers a choice wherever it stands. "And" lists only if the box comes next, or else it starts a new statement.
_BETWEEN_BOXES = re.compile(
    rf"{_LAYOUT}|[^.\n]*\bor\b[^.\n]*|\W*(?i:or)\b\W*(?:\w+\W*)?"
    rf"|(?:[^.\n]*|\W*)\b(?i:and)\b(?: also| maybe| perhaps| possibly)?(?: ?\}})?{_LAYOUT}"
)
# GSM8K's marker. Chat models also write Markdown headings such as "#### Step 2" and "#### 2. Add them".
_HASHES = re.compile(r"####(?!#)[ \t]*(?!\**\d+[.):][ \t*]+[^\W\d][^\n]*\n\s*\S)(?=[-+\u2212$\\*(]*[\d.])([^\n]+)")
_PHRASE = re.compile(
    r"(?:\banswer(?: is\b[ *]*:?|\**[ \t]*[:=])|答案[是为:\uff1a]+)[\s*]*"
    r"(?=(\\\[(?s:.{1,500}?)\\\]|\$\$[^$]{1,500}\$\$|[^\n]{1,1000}))",
    re.IGNORECASE,
)
# A sentence that only comments on an answer, as "this answer is consistent with the 3 apples" does.
_COMMENT = re.compile(
    r"answer is (?:(?!in|not |that |wrong )(?:[a-z]+ ){1,2}with"
    r"|(?:correct|right|reasonable|valid),? (?:because|since|as|for))\b(?:[^.\n]|\.\d)*"
)
_FINAL_PHRASE = re.compile(r"final answer(?: is:?|:)[ *$]*-?\d", re.IGNORECASE)
_BOLD = re.compile(r"(?<![\w)])\*\*([-$\\(]*\d[^*\n:]{0,80})\*\*(?![\w(])")
_PLAIN_WORDS = string.ascii_letters + "' "
_HAS_VALUE = re.compile(r"[\d\\$]|\b[B-H]\b|\bA\b(?! [a-z])")
_REST_OF_SENTENCE = re.compile(r"[\s$*.]*(?:\\[)\]][\s*.]*)?|[^\n.?]{0,80}\.\s*")


class Marking(Enum):
    """How plainly a reply says that a text is its answer."""

    WHOLE = auto()  # all of the text is the answer, as in a box
    STATED = auto()  # the text gives the answer, and may go on to explain it
    NONE = auto()  # the text is the reply's whole conclusion


class FinalAnswer(NamedTuple):
    text: str
    marking: Marking


class _Box(NamedTuple):
    text: str
    start: int
    end: int


def tagged(reply: str) -> str | None:
    """Return the text in the last complete <answer></answer>."""
    head, closed, _ = reply.rpartition("</answer>")
    _, opened, answer = head.rpartition("<answer>")
    return answer if opened and closed else None


def boxed(reply: str) -> str | None:
    """Return the text in the last \\boxed{}, unless that was cut off, with that of the boxes listed before it."""
    if not (boxes := _last_boxes(reply)):
        return None
    separator = " or " if re.search(r"\b[oO]r\b", reply[boxes[0].end : boxes[-1].start]) else ", "
    return separator.join(dict.fromkeys(box.text for box in boxes))


def has_think_then_answer(reply: str) -> bool:
    thought, closed, rest = reply.rpartition("</think>")
    return (
        bool(closed)
        and "<think>" in thought
        and rest.strip().startswith("<answer>")
        and rest.rstrip().endswith("</answer>")
    )


def conclusion(reply: str, stopped: bool = False) -> str:
    """Return what a reply says after its thinking. `stopped` tells that the model ended the reply itself.

    Thinking that never ended holds only guesses, unless the model merely left out the closing tag: it then ends on
    its answer tags, or stops with the sentence that has its box.
    """
    before, _, rest = reply.rpartition("</think>")
    if not rest.strip():  # only a closing tag that is one too many may follow the answer
        _, closed, said = before.rpartition("</think>")
        return said.partition("<think>")[0] if closed else ""
    said, _, unended = rest.partition("<think>")
    if not unended or unended.rstrip().endswith("</answer>"):
        return said + unended
    boxes = _last_boxes(unended) if stopped else []
    return unended if boxes and _REST_OF_SENTENCE.fullmatch(unended, boxes[-1].end) else said


def final_answer(reply: str, stopped: bool = False) -> FinalAnswer:
    text = conclusion(reply, stopped)
    _, opened, rest = text.rpartition("<answer>")
    if opened:  # even if a length limit cut off the closing tag
        text = rest.partition("</answer>")[0] if rest.strip() else tagged(text) or ""
    text = text.strip()
    boxes = _last_boxes(text)
    if boxes and (later := _FINAL_PHRASE.search(text, boxes[-1].end)):  # so the box held a step on the way
        text = text[later.start() :]
    elif (inside := boxed(text)) is not None:
        return FinalAnswer(inside, Marking.WHOLE)
    if found := _HASHES.findall(text):
        return FinalAnswer(found[-1].strip(), Marking.STATED)
    text = _COMMENT.sub("", text)
    if found := _PHRASE.findall(text)[-MAX_MARKERS:]:
        # "I hope that this answer is helpful" gives no answer.
        if with_value := [each for each in found if _HAS_VALUE.search(each)]:
            return FinalAnswer(_stressed(with_value[-1].strip()), Marking.STATED)
        if not re.search(r"\d", text) or len(found[-1].split()) == 1 == len(found):
            return FinalAnswer(found[0].strip(), Marking.STATED)
    if opened:
        has_words = re.search(r"[^\W\d]{2}", text)
        return FinalAnswer(_stressed(text), Marking.STATED) if has_words else FinalAnswer(text, Marking.WHOLE)
    if bold := _in_bold(text.rpartition("\n")[2]):
        return FinalAnswer(bold, Marking.STATED)
    return FinalAnswer(text, Marking.NONE)


def _stressed(statement: str) -> str:
    """Return the part of a stated answer that is in bold, unless the statement opens with its value."""
    is_sentence = statement[:1].isalpha() and "\n" not in statement
    return (_in_bold(statement) if is_sentence else None) or statement


def _in_bold(line: str) -> str | None:
    """Return a line's one value in bold, with the words on each side of it, which may change its meaning."""
    found = list(_BOLD.finditer(line))
    if len(found) != 1 or re.search(r"\b(?:or|not)\b|=|\*\* to \d|\d to \*\*", line):
        return None
    before, after = line[: found[0].start()], line[found[0].end() :]
    start = len(before.rstrip(_PLAIN_WORDS))
    return f"{before[start:]}{found[0][1]}{after.removesuffix(after.lstrip(_PLAIN_WORDS))}".strip()


def _last_boxes(reply: str) -> list[_Box]:
    """Return the last box and those that form a list with it, or none if the last was cut off."""
    boxes: list[_Box] = []
    for opening in reversed(list(_BOX.finditer(reply))[-MAX_MARKERS:]):
        box = _box_at(opening, reply, boxes[0].start if boxes else len(reply))
        if box is None:
            break
        if boxes and not (len(between := reply[box.end : boxes[0].start]) < 80 and _BETWEEN_BOXES.fullmatch(between)):
            break
        boxes.insert(0, box)
    return boxes


def _box_at(opening: re.Match[str], reply: str, limit: int) -> _Box | None:
    if opening[1]:  # TeX needs no braces around one token
        return _Box(opening[1].removesuffix("\\)").rstrip(".,"), opening.start(), opening.end())
    depth = 1
    for brace in _BRACE.finditer(reply, opening.end(), limit):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return _Box(reply[opening.end() : brace.start()].strip(), opening.start(), brace.end())
    return None
