"""What a user may ask of episodes. The fields are the command's flags and the pages' parameters alike."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from trinity_ops.base.errors import OpsError, unknown_name

MAX_TEXT = 1000  # characters in any one filter

_EPISODE = re.compile(r"(.+):(\d{1,18})", re.DOTALL)


class Range(NamedTuple):
    """The numbers from `low` to `high`, with both."""

    low: float
    high: float

    @classmethod
    def parse(cls, given: Any) -> "Range":
        """Read `5`, `5..10`, `5..` or `..10`."""
        if isinstance(given, Range):
            return given
        low, dots, high = (part.strip() for part in str(given).partition(".."))
        try:
            found = cls(float(low or "-inf"), float(high or "inf")) if dots else cls(float(low), float(low))
        except ValueError:
            found = cls(math.nan, math.nan)
        if not (low or high) or math.isnan(found.low) or math.isnan(found.high) or high.startswith("."):
            raise ValueError("give a number, or a range such as 10..20, 10.. or ..0.5")
        if found.low > found.high:
            raise ValueError("the range ends before it starts")
        return found


Span = Annotated[Range, BeforeValidator(Range.parse)]
Outcome = Literal["solved", "failed", "unknown", "error"]
Order = Literal["step", "-step", "reward", "-reward", "length", "-length", "turns", "-turns"]


class Filters(BaseModel):
    """An episode must pass every filter that is set. A value that is unknown passes none."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_max_length=MAX_TEXT)

    dump: str | None = Field(None, description="`training`, or the weights that were evaluated, such as `trained`.")
    set: str | None = Field(None, description="A held-out set, or `train`.")
    task: str | None = Field(None, description="A task's row in its set, or its id.")
    step: Span | None = Field(None, description="The training step.")
    outcome: Outcome | None = Field(None, description="`error` is an episode that could not be run.")
    reward: Span | None = Field(None, description="The reward.")
    tokens: Span | None = Field(None, description="The response's length in tokens.")
    characters: Span | None = Field(None, description="The response's length in characters.")
    turns: Span | None = Field(None, description="The number of turns.")
    truncated: bool | None = Field(None, description="It ran into a length limit.")
    disputed: bool | None = Field(None, description="The training reward and the verifier disagree.")
    search: str | None = Field(None, description="Plain text in the transcript, reference or error, in any case.")
    episode: int | None = Field(None, ge=0, lt=2**63, description="Its place in its dump.")
    sort: Order | None = Field(None, description="A minus puts the largest first. Default: as they were written.")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Read flags or a form, where an empty field sets nothing."""
        for name in given.keys() - cls.model_fields.keys():
            raise OpsError(unknown_name("filter", name, cls.model_fields))
        try:
            return cls.model_validate({name: value for name, value in given.items() if value not in (None, "")})
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            raise OpsError(f"The filter {first['loc'][0]} cannot be {first['input']!r:.60}: {problem}.") from None


def parse_episode_name(name: str) -> dict[str, str]:
    """Return the filters that find an episode by the name that the lists give it."""
    if not (match := _EPISODE.fullmatch(name)):
        raise OpsError(f"{name!r:.60} names no episode. Give it as the list does, such as trained:12.")
    return {"dump": match[1], "episode": match[2]}
