"""The site file: what a scheduled run, which has no `--conf`, needs to know about this installation."""

import os
from pathlib import Path

from pydantic import Field

from trinity_ops.config.benchmark import Benchmark, benchmark_names
from trinity_ops.config.documents import Document, parse, read_yaml
from trinity_ops.config.options import Count, Options, Profile
from trinity_ops.errors import OpsError, unknown_name

SITE_VARIABLE = "TRINITY_OPS_SITE"


class SiteBenchmark(Document):
    schedule: str | None = None  # left out, the benchmark file's; null, none
    options: Options = Field(default_factory=Options)


class Site(Document):
    run_root: str | None = None
    store: str | None = None
    profile: Profile | None = None
    node_num: Count | None = None
    gpu_per_node: Count | None = None
    ray_conn_id: str = "ray_default"
    aws_conn_id: str = "aws_default"
    training_pool: str | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    benchmarks: dict[str, SiteBenchmark] = Field(default_factory=dict)

    def options_for(self, benchmark: str) -> Options:
        everywhere = Options(profile=self.profile, node_num=self.node_num, gpu_per_node=self.gpu_per_node)
        return self.benchmarks.get(benchmark, SiteBenchmark()).options.over(everywhere)

    def schedule_for(self, benchmark: Benchmark) -> str | None:
        own = self.benchmarks.get(benchmark.name, SiteBenchmark())
        return own.schedule if "schedule" in own.model_fields_set else benchmark.schedule

    def require(self, key: str) -> str:
        if value := getattr(self, key):
            return str(value)
        raise OpsError(f"No {key} is set. Put it in the site file, and name that file in {SITE_VARIABLE}.")


def load_site(path: str | Path | None = None) -> Site:
    """The site file at `path`, or else the one that the environment names, or else an empty one."""
    path = path or os.environ.get(SITE_VARIABLE)
    if not path:
        return Site()
    site = parse(Site, read_yaml(Path(path)) or {}, str(path))
    for name in site.benchmarks:
        if name not in benchmark_names():
            raise OpsError(f"In {path}: {unknown_name('benchmark', name, benchmark_names())}")
    return site
