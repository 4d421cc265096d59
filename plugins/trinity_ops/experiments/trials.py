"""A trial is one run of a study. It is known by all that was asked of it, so that any study can reuse it."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from trinity_ops.base.files import json_digest
from trinity_ops.config import setting_classes
from trinity_ops.config.code import Code
from trinity_ops.config.code_sources import choice_for
from trinity_ops.config.names import TRIAL_DAG
from trinity_ops.config.options import Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.run_plan import Purpose
from trinity_ops.config.site import Site
from trinity_ops.store.run_entry import RunEntry

LABEL_LENGTH = 100


class Trial(NamedTuple):
    key: str
    label: str
    dag_id: str
    conf: dict[str, Any]


class Attempts(NamedTuple):
    """The keys of the trials that this try of a study has started."""

    started: Collection[str] = ()
    running: Collection[str] = ()


class Study(Protocol):
    benchmark: str
    runs_at_once: int

    def wanted(self, known: Sequence[RunEntry], attempts: Attempts) -> list[Trial]:
        """Return the trials to start next, given the benchmark's published runs. With none running, none ends it."""


@dataclass(frozen=True)
class Recipe:
    """All that makes a run what it is, but for its seed."""

    benchmark: str
    options: Options  # with the code as commits, which no push can move
    digest: str

    @classmethod
    def of(cls, site: Site, plan: Plan, options: Options, code: Mapping[str, Code], packages: str) -> "Recipe":
        """`plan` is that of `options`, `code` is pinned, and `packages` stands for the cluster's."""
        settings = setting_classes.without_seeds(plan.trinity)
        asked = plan.model_dump(mode="json", exclude={"options", "trinity", "departures", "replaced_on_cpu"})
        given_tasks = [plan.options.get(name) for name in ("taskset_path", "eval_taskset_path")]
        pins = {name: [each.pinned, each.subdirectory] for name, each in code.items()}
        digest = json_digest(setting_classes.by_value([settings, asked, given_tasks, pins, packages]))[:20]
        return cls(plan.benchmark, options.model_copy(update={"code": choices_for(site, code)}), digest)

    def key(self, seed: int) -> str:
        return f"{self.digest}-{seed}"

    def made(self, run: RunEntry) -> bool:
        return (run.trial or "").startswith(f"{self.digest}-")

    def trial(self, seed: int, purpose: Purpose, group: str, name: str) -> Trial:
        ending = f", seed {seed}"
        label = name[: LABEL_LENGTH - len(ending)] + ending
        options = self.options.given() | {"seed": seed, "group": group, "label": label}
        conf = {"benchmark": self.benchmark, "purpose": purpose, "trial": self.key(seed), "options": options}
        return Trial(self.key(seed), label, TRIAL_DAG, conf)


def choices_for(site: Site, code: Mapping[str, Code]) -> dict[str, str] | None:
    """Return the option `code` that makes a run take the same commits and versions."""
    usable = {name: each for name, each in code.items() if name in site.code and each.pinned}
    return {name: choice_for(each, site.code[name]) for name, each in usable.items()} or None


def seed_for(*identity: object) -> int:
    return zlib.crc32(repr(identity).encode()) % 2**31


def best_by_trial(known: Sequence[RunEntry]) -> dict[str, RunEntry]:
    """Return each trial's latest finished run, or else its latest broken one."""
    in_order = sorted(known, key=lambda run: (run.status != "broken", run.run))
    return {run.trial: run for run in in_order if run.trial}
