"""The first task: resolve the run's options on the Airflow side, and send the plan to the cluster."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from airflow.sdk import Context

from trinity_ops.config.benchmark import load_benchmark
from trinity_ops.config.documents import parse
from trinity_ops.config.options import ALIASES, Options
from trinity_ops.config.plan import make_plan
from trinity_ops.config.site import load_site
from trinity_ops.operators.base import RayJobOperator, flags, run_id_of


class TrinityConfigOperator(RayJobOperator):
    """Make and check a run folder. The DAG run's conf beats `options`, which beats the site file.

    :param benchmark: the benchmark's name.
    :param options: options, by the names that `--conf` takes.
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
        run_root: str | None = None,
        store: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.benchmark = benchmark
        self.options = options
        self.run_root = run_root
        self.store = store

    def arguments(self, context: Context) -> list[str]:
        site, benchmark = load_site(), load_benchmark(self.benchmark)
        # Airflow accepts any key in silence. Those that the DAG declares for its own use are not ours to judge.
        not_ours = set(self.dag.params) - {*Options.model_fields, *ALIASES}
        conf = {key: value for key, value in (context["dag_run"].conf or {}).items() if key not in not_ours}
        own = parse(Options, dict(self.options or {}), "the operator's options")
        options = parse(Options, conf, "the run's conf").over(own.over(site.options_for(benchmark.name)))
        self.run_dir = str(PurePosixPath(self.run_root or site.require("run_root"), run_id_of(context, benchmark.name)))
        plan = make_plan(benchmark, options).model_dump_json()
        return [*flags(plan=plan, out=self.run_dir, store=self.store or site.store), benchmark.name]
