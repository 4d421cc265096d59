"""The first task: resolve the run's options on the Airflow side, and send the plan to the cluster."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any

from airflow.sdk import Context

from trinity_ops.config.checkpoint_options import MAX_STEPS
from trinity_ops.config.documents import parse
from trinity_ops.config.names import CODE
from trinity_ops.config.options import Options
from trinity_ops.config.run_plan import RunPlan, plan_checkpoint, plan_run
from trinity_ops.config.site import Site, load_site
from trinity_ops.operators.base import RayJobOperator, flags, new_run_dir, purpose_of, refuse_backfill, send_plan

MERGE_SECONDS = 1800  # for one step of a large model, on slow storage


class _MakesRunFolder(RayJobOperator):
    template_fields: Sequence[str] = (*RayJobOperator.template_fields, "options", "run_root", "store")

    def __init__(
        self,
        *,
        options: Mapping[str, Any] | None = None,
        use_conf: bool = False,
        run_root: str | None = None,
        store: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.options = options
        self.use_conf = use_conf
        self.run_root = run_root
        self.store = store

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        code = event.get("result", {}).get("code", {})
        if code:
            context["ti"].xcom_push(key=CODE, value=code)
        result = super().execute_complete(context, event)
        return result | {"code": {name: each["pinned"] for name, each in code.items()}}

    def _send(self, context: Context, site: Site, plan: RunPlan) -> list[str]:
        self.run_dir = new_run_dir(context, self.run_root or site.require("run_root"), plan.name)
        return [*send_plan(context, plan), *flags(store=self.store or site.store)]


class TrinityConfigOperator(_MakesRunFolder):
    """Make and check a run folder. `options` beat the site file.

    :param benchmark: the benchmark's name.
    :param options: options, by the names that `--conf` takes.
    :param use_conf: take the DAG run's whole conf as options, which then beat `options`.
    :param run_root: the folder on the cluster to make the run folder in. Default: the site file's.
    :param store: where the run will be published, checked now. Default: the site file's.
    """

    stage = "configure"
    template_fields: Sequence[str] = (*_MakesRunFolder.template_fields, "benchmark")

    def __init__(self, *, benchmark: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.benchmark = benchmark

    def arguments(self, context: Context) -> list[str]:
        refuse_backfill(context)
        site = load_site()
        plan = self.plan(context, site)
        return [*self._send(context, site, plan), plan.name]

    def plan(self, context: Context, site: Site) -> RunPlan:
        options = parse(Options, dict(self.options or {}), "the operator's options")
        if self.use_conf:  # Airflow itself accepts any key in silence
            options = parse(Options, context["dag_run"].conf or {}, "the run's conf").over(options)
        purpose, seed = purpose_of(context), None
        if purpose == "nightly":  # with one seed, the nights would understate the noise between runs
            seed = int(f"{context['dag_run'].run_after.astimezone(UTC):%y%m%d%H}")
        return plan_run(site, self.benchmark, options, purpose, seed)


class PrepareCheckpointOperator(_MakesRunFolder):
    """Make a run folder for scoring a checkpoint, merging or downloading it as needed.

    :param options: `checkpoint`, `benchmarks` and the rest of what the `eval_checkpoint` DAG takes as `--conf`.
    :param use_conf: take the DAG run's whole conf as options, which then beat `options`.
    :param run_root: the folder on the cluster to make the run folder in. Default: the site file's.
    :param store: where published runs are found, and this one will go. Default: the site file's.
    """

    stage = "prepare"

    def __init__(self, **kwargs: Any) -> None:
        self._has_own_limit = "time_limit" in kwargs
        super().__init__(**kwargs)

    def arguments(self, context: Context) -> list[str]:
        site, conf = load_site(), context["dag_run"].conf if self.use_conf else None
        plan = plan_checkpoint(site, {**(self.options or {}), **(conf or {})}, "the run's options", purpose_of(context))
        if plan.checkpoint and not self._has_own_limit:
            merges = MAX_STEPS if plan.checkpoint.steps == "all" else len(plan.checkpoint.steps)
            self.time_limit = max(self.time_limit, merges * MERGE_SECONDS)
        return self._send(context, site, plan)
