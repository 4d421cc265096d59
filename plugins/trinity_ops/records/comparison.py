"""Two runs side by side."""

import json
from typing import Any

from pydantic import BaseModel, Field

from trinity_ops.records.analysis import Example
from trinity_ops.records.scores import Estimate


class Flip(BaseModel):
    before: Example
    after: Example


class Paired(BaseModel):
    """Two runs on the tasks that they share."""

    tasks: int
    change: Estimate  # in the share solved
    lost: int  # tasks solved less often than before
    gained: int
    flips: list[Flip]  # the first few of each kind
    # Every flipped task, by held-out set. A summary from before these were kept has none.
    lost_tasks: dict[str, list[int | str]] = Field(default_factory=dict)
    gained_tasks: dict[str, list[int | str]] = Field(default_factory=dict)

    def flipped(self) -> list[tuple[str, str, list[int | str]]]:
        """Return `lost` or `gained`, a held-out set, and its tasks of that kind."""
        kinds = {"lost": self.lost_tasks, "gained": self.gained_tasks}
        return [(kind, taskset, tasks) for kind, by_set in kinds.items() for taskset, tasks in by_set.items()]


class Comparison(BaseModel):
    before: str  # <benchmark>/<run>
    after: str
    measures: dict[str, tuple[float | None, float | None]]  # shares, and speeds in tokens a second
    paired: dict[str, Paired]  # by benchmark
    changes: dict[str, tuple[Any, Any]]  # in packages, settings, data and hardware. None means not set
    covers_all_packages: bool  # or only the main ones, as one of the runs recorded no others
    caveat: str = "The interval covers the choice of tasks. It leaves out the noise between two training runs."

    def shown_measures(self) -> dict[str, tuple[str, str]]:
        return {name: (_amount(name, old), _amount(name, new)) for name, (old, new) in self.measures.items()}

    def shown_changes(self) -> dict[str, tuple[str, str]]:
        return {name: (_shown(old), _shown(new)) for name, (old, new) in self.changes.items()}

    def remark_on_changes(self) -> str:
        if self.covers_all_packages:
            return "" if self.changes else "no change in packages, code, settings, data or hardware"
        nothing = "" if self.changes else "no change in the main packages, settings, data or hardware; "
        return f"{nothing}other packages and your own code were not recorded for both runs, and may differ"

    def reasons(self) -> list[str]:
        lines = [
            f"{name}: {each.change.text('+.1%')} over {each.tasks} shared tasks; {each.lost} lost, {each.gained} gained"
            for name, each in self.paired.items()
        ]
        lines.append(self.caveat if lines else "the two runs share no held-out set, so no task can be paired")
        lines += [
            f"{name}: {old} -> {new}" for name, (old, new) in (self.shown_measures() | self.shown_changes()).items()
        ]
        return [*lines, remark] if (remark := self.remark_on_changes()) else lines


def _amount(measure: str, value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f} tokens/s" if measure in ("training throughput", "serving speed") else f"{value:.1%}"


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 300 else f"{text[:300]}…"
