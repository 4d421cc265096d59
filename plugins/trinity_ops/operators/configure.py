"""The first task: resolve the run's options on the Airflow side, and send the plan to the cluster."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from airflow.sdk import Context

from trinity_ops.config.documents import parse
from trinity_ops.config.options import Options
from trinity_ops.config.site import load_site
from trinity_ops.operators.base import RayJobOperator, flags, run_id_of


class TrinityConfigOperator(RayJobOperator):
    """Make and check a run folder. `options` beat the site file.

    :param benchmark: the benchmark's name.
    :param options: options, by the names that `--conf` takes.
    :param use_conf: take the DAG run's whole conf as options, which then beat `options`.
    :param run_root: the folder on the cluster to make the run folder in. Default: the site file's.
    :param store: where the run will be published, checked now. Default: the site file's.
    """

    stage = "configure"
    template_fields: Sequence[str] = (*RayJobOperator.template_fields, "benchmark", "options", "run_root", "store")

    def __init__(
        self,
        *,
        benchmark: str,
        options: Mapping[str, Any] | None = None,
        use_conf: bool = False,
        run_root: str | None = None,
        store: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.benchmark = benchmark
        self.options = options
        self.use_conf = use_conf
        self.run_root = run_root
        self.store = store

    def arguments(self, context: Context) -> list[str]:
        site, options = load_site(), parse(Options, dict(self.options or {}), "the operator's options")
        if self.use_conf:  # Airflow itself accepts any key in silence
            options = parse(Options, context["dag_run"].conf or {}, "the run's conf").over(options)
        plan = site.plan(self.benchmark, options)
        self.run_dir = str(PurePosixPath(self.run_root or site.require("run_root"), run_id_of(context, plan.benchmark)))
        return [*flags(plan=plan.model_dump_json(), out=self.run_dir, store=self.store or site.store), plan.benchmark]
