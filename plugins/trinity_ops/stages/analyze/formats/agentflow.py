"""AgentFlow's results: an `output_<i>.json` for each item, beside the judge's verdicts on them."""

import re
from collections.abc import Iterator
from pathlib import Path

from trinity_ops.base.readers.json_values import read_json, with_whole_characters
from trinity_ops.records.dump import Dump
from trinity_ops.records.episode import Episode
from trinity_ops.verifiers.references import reference_text

VERDICTS = "finalresults_direct_output.json"
OUTPUT = re.compile(r"output_(\d+)\.json")


def is_part(name: str) -> bool:
    """Whether a file of this name belongs to AgentFlow's results."""
    return name == VERDICTS or bool(OUTPUT.fullmatch(name))


def read(folder: Path) -> Dump:
    numbered = {int(match[1]): path for path in folder.iterdir() if (match := OUTPUT.fullmatch(path.name))}
    verdicts = with_whole_characters(read_json(folder / VERDICTS)) if (folder / VERDICTS).exists() else {}
    notes = [] if verdicts else [f"There are no verdicts in {VERDICTS}. Run AgentFlow's calculate_score_unified.py."]
    known = numbered.keys() | {int(pid) for pid in verdicts if pid.isdecimal()}
    if known and (absent := max(known) + 1 - len(known)):
        notes.append(f"{absent} items below the highest number left no output, and are not counted.")

    def episodes() -> Iterator[Episode]:
        for number in sorted(known):
            try:
                output = with_whole_characters(read_json(numbered[number])) if number in numbered else {}
            except ValueError:
                yield Episode(taskset="test", task=number, error=f"{numbered[number].name} is cut off or damaged")
                continue
            judged = verdicts.get(str(output.get("pid", number)), {})
            success = judged.get("true_false") if isinstance(judged.get("true_false"), bool) else None
            yield Episode(
                taskset="test",
                task=number,
                success=success,
                reward=None if success is None else float(success),
                turns=int(output["step_count"]) if "step_count" in output else None,
                reference=reference_text(output.get("answer", judged.get("correct_answer"))),
                messages=[
                    {"role": "user", "content": output.get("query") or judged.get("question")},
                    {"role": "assistant", "content": output.get("direct_output") or judged.get("response")},
                ],
            )

    return Dump("AgentFlow results", "the judge's true_false", episodes(), notes)
