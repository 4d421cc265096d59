"""What is known about one dump's episodes, as `--json` and the published summary hold it."""

from collections import Counter
from collections.abc import Collection

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Turns(_Model):
    """Episodes by their number of turns."""

    success: dict[int, int]
    failure: dict[int, int]
    unknown: dict[int, int] = Field(default_factory=dict, exclude_if=lambda counts: not counts)

    def rows(self) -> list[int]:
        return sorted(self.success | self.failure | self.unknown)

    def columns(self) -> dict[str, dict[int, int]]:
        known = {"solved": self.success, "failed": self.failure} if self.success or self.failure else {}
        return known | ({"unknown": self.unknown} if self.unknown else {})

    def most(self) -> int:
        return max(count for counts in self.columns().values() for count in counts.values())


class Groups(_Model):
    """Of two or more episodes on one problem at one step."""

    count: int
    no_reward_spread: int  # every advantage in them is zero, so they teach nothing


class Lengths(_Model):
    unit: str
    mean: float
    median: int
    p95: int
    max: int


class Step(_Model):
    step: int
    episodes: int
    solved: float
    reward: float | None


class Example(_Model):
    """A transcript, shortened in the middle where it is long."""

    task: str
    success: bool | None
    reward: float | None
    messages: list[tuple[str, str]]

    def ending(self) -> str:
        """The end of the last reply, on one line."""
        replies = [text for role, text in self.messages if role == "assistant"]
        return " ".join("".join(replies[-1:]).split())[-160:]


class Counts(_Model):
    episodes: int  # those that were played to the end
    successes: int | None  # None where the dump does not tell
    success_rate: float | None
    success_rule: str
    all_successes_on_turn_one: bool | None  # None without a success
    errors: int
    verifier_timeouts: int
    turns: Turns

    def headline(self) -> str:
        if not self.episodes:
            return "no finished episodes"
        if self.successes is None:
            return f"{self.episodes:,} episodes; how many were solved is unknown"
        return f"{self.successes:,} of {self.episodes:,} episodes solved ({self.success_rate:.1%})"

    def first_turn(self) -> str:
        if self.all_successes_on_turn_one is None:
            return "there are no successes" if self.successes == 0 else "unknown"
        first, solved = self.turns.success.get(1, 0), sum(self.turns.success.values())
        return "yes" if self.all_successes_on_turn_one else f"no, {first:,} of {solved:,} ({first / solved:.1%})"


class Analysis(Counts):
    format: str
    notes: list[str]
    mean_reward: float | None
    pass_at_k: dict[int, float]
    groups: Groups | None
    response_length: Lengths | None
    truncated: int | None
    repeated_responses: int | None
    trend: list[Step]
    examples: list[Example]

    def curve(self, measure: str) -> list[tuple[int, float | None]]:
        return [(step.step, getattr(step, measure)) for step in self.trend]

    def facts(self) -> dict[str, str]:
        """In words, for the terminal and the page alike."""

        def share(count: int, total: int = self.episodes) -> str:
            return f"{count:,} of {total:,} ({count / total:.1%})"

        facts = {"Success rule": self.success_rule, "All successes on turn one": self.first_turn()}
        if self.errors:
            facts["Could not be played"] = f"{self.errors:,} more"
        if self.mean_reward is not None:
            facts["Mean reward"] = f"{self.mean_reward:.3f}"
        if self.pass_at_k:
            facts["pass@k"] = ", ".join(f"{k}: {value:.1%}" for k, value in self.pass_at_k.items())
        if self.groups:
            facts["Groups with no reward spread"] = share(self.groups.no_reward_spread, self.groups.count)
        if size := self.response_length:
            facts[f"Response length in {size.unit}"] = (
                f"mean {size.mean:,.0f}, median {size.median:,}, 95th percentile {size.p95:,}, longest {size.max:,}"
            )
        if self.truncated is not None:
            facts["Ran into a length limit"] = share(self.truncated)
        if self.repeated_responses is not None:
            facts["Repeat an earlier response"] = share(self.repeated_responses)
        if self.verifier_timeouts:
            facts["Verifier stopped"] = share(self.verifier_timeouts)
        return facts


ANALYSES = TypeAdapter(dict[str, Analysis], config=ConfigDict(defer_build=True))


def added_up(analyses: Collection[Analysis]) -> Counts:
    turns = {
        outcome: dict(sorted(sum((Counter(getattr(each.turns, outcome)) for each in analyses), Counter()).items()))
        for outcome in Turns.model_fields
    }
    episodes, known = sum(each.episodes for each in analyses), all(each.successes is not None for each in analyses)
    successes = sum(each.successes or 0 for each in analyses) if known else None
    return Counts(
        episodes=episodes,
        successes=successes,
        success_rate=successes / episodes if episodes and successes is not None else None,
        success_rule="; ".join(dict.fromkeys(each.success_rule for each in analyses)),
        all_successes_on_turn_one=set(turns["success"]) == {1} if turns["success"] else None,
        errors=sum(each.errors for each in analyses),
        verifier_timeouts=sum(each.verifier_timeouts for each in analyses),
        turns=Turns(**turns),
    )
