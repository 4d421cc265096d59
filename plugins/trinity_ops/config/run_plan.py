"""The plan of a whole run: optional training, any number of evaluations, or the analysis of a dump."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from trinity_ops.base.errors import OpsError
from trinity_ops.config.checkpoint_options import EVALUATION_OPTIONS, SHARED_OPTIONS, CheckpointOptions
from trinity_ops.config.code import Code
from trinity_ops.config.documents import parse
from trinity_ops.config.evaluation_options import refuse_ignored
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.config.gpu_split import ClusterShape
from trinity_ops.config.names import CHECKPOINT_RUNS, ROLLOUT_RUNS
from trinity_ops.config.options import ALIASES, Options, Profile
from trinity_ops.config.plan import Plan
from trinity_ops.config.secret_guard import refuse_secrets
from trinity_ops.config.site import Site

Purpose = Literal["nightly", "manual", "experiment", "bisect"]


class RunTags(BaseModel):
    """Why a run was started, what its owner calls it, and the code that it ran. A broken run has these too."""

    purpose: Purpose = "manual"
    group: str | None = None
    label: str | None = None
    code: dict[str, Code] = Field(default_factory=dict)  # by package
    trial: str | None = None  # a digest of all that an experiment or a bisection asked of this run, its seed too

    def tags(self) -> dict[str, Any]:
        return self.model_dump(include=set(RunTags.model_fields))

    def pinned_code(self) -> dict[str, str]:
        return {name: code.pinned for name, code in self.code.items() if code.pinned}


class RunPlan(RunTags):
    name: str  # the folder of the store that it is published in
    profile: Profile | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    benchmarks: dict[str, ExternalBenchmark | Plan] = Field(default_factory=dict)  # each is evaluated
    checkpoint: CheckpointOptions | None = None  # the weights to evaluate, if the run does not train its own
    cluster: ClusterShape | None = None  # the most GPUs to evaluate that checkpoint on
    dump: str | None = None  # the rollouts to analyse, if the run does not make its own

    @property
    def training(self) -> Plan | None:
        """A run that is named after one of its benchmarks trains on that benchmark."""
        benchmark = self.benchmarks.get(self.name)
        return benchmark if isinstance(benchmark, Plan) else None

    @property
    def trinity_benchmarks(self) -> dict[str, Plan]:
        """Those that run a Trinity workflow, and not an external program."""
        return {name: each for name, each in self.benchmarks.items() if isinstance(each, Plan)}


def plan_run(
    site: Site, benchmark: str, options: Options, purpose: Purpose = "manual", default_seed: int | None = None
) -> RunPlan:
    """Plan a run that trains on one of the site's benchmarks, with the site's code."""
    plan = plan_training(site.plan(benchmark, options, default_seed), purpose)
    plan.code = site.code_for(plan.name, options)
    return plan


def plan_training(benchmark: Plan, purpose: Purpose = "manual") -> RunPlan:
    return RunPlan(
        name=benchmark.benchmark,
        purpose=purpose,
        group=benchmark.options.get("group"),
        label=benchmark.options.get("label"),
        profile=benchmark.profile,
        options=benchmark.options,
        benchmarks={benchmark.benchmark: benchmark},
    )


def plan_checkpoint(site: Site, given: dict[str, Any], source: str, purpose: Purpose = "manual") -> RunPlan:
    """Plan the scoring of a checkpoint from the keys of `CheckpointOptions` and `SHARED_OPTIONS`."""
    shared = {key: value for key, value in given.items() if key in Options.model_fields or key in ALIASES}
    options = parse(Options, shared, source)
    if unused := [name for name in options.given() if name not in SHARED_OPTIONS]:
        raise OpsError(f"In {source}: {', '.join(unused)} is for training, and a checkpoint is only evaluated.")
    checkpoint = parse(CheckpointOptions, {key: value for key, value in given.items() if key not in shared}, source)
    names = dict.fromkeys(map(site.name_of, checkpoint.benchmarks))
    if options.eval_taskset_path and len(names) > 1:
        raise OpsError("eval_taskset_path replaces one benchmark's tasks, so name only one benchmark with it.")
    profile = options.profile or site.profile or "gpu"
    with_profile = options.model_copy(update={"profile": profile})
    refuse_secrets(options.given() | checkpoint.model_dump())
    shape = with_profile.over(site.defaults_under(profile))
    plan = RunPlan(
        name=CHECKPOINT_RUNS,
        purpose=purpose,
        group=options.group,
        label=options.label,
        code=site.code_for(next(iter(names)), options),
        profile=profile,
        options=options.given(),
        benchmarks={name: site.evaluation_plan(name, with_profile) for name in names},
        checkpoint=checkpoint,
        cluster=ClusterShape(shape.node_num or 1, shape.gpu_per_node or 1),
    )
    refuse_ignored(options, plan.trinity_benchmarks, starts_server=True)
    return plan


def plan_evaluation(site: Site, benchmark: str, options: Options) -> Plan | ExternalBenchmark:
    """Plan one benchmark for a server that someone else started."""
    if unused := [name for name in options.given() if name not in EVALUATION_OPTIONS]:
        raise OpsError(f"{', '.join(unused)} does not apply to an evaluation on a running server.")
    plan = site.evaluation_plan(benchmark, options)
    refuse_ignored(options, [plan] if isinstance(plan, Plan) else [], starts_server=False)
    return plan


def plan_analysis(dump: str, tags: RunTags) -> RunPlan:
    refuse_secrets({"path": dump})
    return RunPlan(name=ROLLOUT_RUNS, dump=dump, **tags.tags())
