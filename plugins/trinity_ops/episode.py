"""One attempt by a model at one task: the type that evaluation, analysis and reports share."""

from typing import Any

from pydantic import BaseModel, Field


class Episode(BaseModel):
    taskset: str
    task: int  # its row in the taskset
    sample: int = 0
    # None only with `error`: an episode that could not be played is not a wrong answer.
    success: bool | None = None
    reward: float | None = None
    error: str | None = None
    turns: int = 0
    truncated: bool = False  # a prompt or a reply ran into its length limit
    well_formed: bool | None = None  # kept to the benchmark's format, which success does not ask for
    disputed: bool = False  # the training reward and the verifier disagree about success
    verifier_timed_out: bool = False
    metrics: dict[str, float] = Field(default_factory=dict)
    messages: list[dict[str, Any]] = Field(default_factory=list)
    weights: str | None = None  # the digest of the weights that played it, where known
