"""An experiment's arms: every combination of the values that it varies, each checked as a run would be."""

import json
import math
import re
from itertools import product
from typing import Any, NamedTuple

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.config.code import Code, short_pin
from trinity_ops.config.code_sources import package_name
from trinity_ops.config.documents import parse
from trinity_ops.config.options import ALIASES, DEFAULT_SEED, Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import ExperimentOptions

MAX_RUNS = 500
DEFAULT_SEEDS = 3
_NOT_AN_ARMS = ("seed", "group", "label", "overrides", "code")


class Arm(NamedTuple):
    name: str
    varied: dict[str, Any]
    options: Options
    plan: Plan
    code: dict[str, Code]


def arms_of(site: Site, study: ExperimentOptions, shared: Options) -> list[Arm]:
    """Return the arms, with the reference first. If nothing is varied, there is one."""
    vary = _checked_keys(study.vary or {}, shared)
    if (runs := math.prod(map(len, vary.values())) * len(seeds_of(study, shared))) > MAX_RUNS:
        raise OpsError(f"That makes {runs:,} runs, and an experiment may have {MAX_RUNS}.")
    arms: list[Arm] = []
    for values in product(*vary.values()):
        varied = dict(zip(vary, values, strict=True))
        name = ", ".join(f"{key}={_shown(value)}" for key, value in varied.items()) or "as configured"
        try:
            options = parse(Options, _as_options(varied), "vary").over(shared)
            plan = site.plan(study.benchmark, options)
            arm = Arm(name, varied, options, plan, site.code_for(plan.benchmark, options))
        except OpsError as error:
            raise OpsError(f"For the arm {name}: {error}" if vary else str(error)) from None
        if twin := next((each for each in arms if each.options == options or each.name == name), None):
            raise OpsError(f"The arms {twin.name} and {name} are the same. Give each value once.")
        arms.append(arm)
    return arms


def seeds_of(study: ExperimentOptions, shared: Options) -> list[int]:
    """Return the seeds that every arm gets. The first is that of a plain run."""
    first = DEFAULT_SEED if shared.seed is None else shared.seed
    return [(first + number) % 2**31 for number in range(study.fill_baseline or study.seeds or DEFAULT_SEEDS)]


def _checked_keys(vary: dict[str, list[Any]], shared: Options) -> dict[str, list[Any]]:
    checked: dict[str, list[Any]] = {}
    for typed, values in vary.items():
        section, dot, inner = typed.strip().partition(".")
        section = ALIASES.get(section := section.replace("-", "_"), section)
        if dot and section in ("overrides", "code"):
            inner = package_name(inner) if section == "code" else inner
            key, is_fixed = f"{section}.{inner}", inner in (getattr(shared, section) or {})
        elif not dot and section in Options.model_fields and section not in _NOT_AN_ARMS:
            key, is_fixed = section, section in shared.given()
        elif section == "seed":
            raise OpsError("Every arm gets the same seeds, so seed cannot be varied. Give their number as seeds.")
        else:
            names = [name for name in Options.model_fields if name not in _NOT_AN_ARMS]
            raise OpsError(f"{unknown_name('option', typed, names)} Vary others as overrides.<key> or code.<name>.")
        if is_fixed or key in checked:
            raise OpsError(f"{key} is varied, so it cannot be given a second time.")
        checked[key] = [value.strip() if isinstance(value, str) else value for value in values]
        if len(values) < 2 or "" in checked[key]:
            raise OpsError(f"Give {key} two values or more, with commas between and none empty.")
    return checked


def _as_options(varied: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in varied.items():
        section, dot, inner = key.partition(".")
        if dot:
            options.setdefault(section, {})[inner] = value
        else:
            options[key] = value
    return options


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"\b[0-9a-f]{40}$", lambda commit: short_pin(commit[0]), text)
