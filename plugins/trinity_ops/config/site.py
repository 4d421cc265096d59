"""The site file: what a scheduled run, which has no `--conf`, needs to know about this installation."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from trinity_ops import shipped
from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.config import dotted
from trinity_ops.config.benchmark import Benchmark, RowNumber, benchmark_files, loosely, name_of, read_benchmark
from trinity_ops.config.code import Code
from trinity_ops.config.code_sources import CodeSource, by_package, choose_code
from trinity_ops.config.documents import Document, parse, read_yaml
from trinity_ops.config.external import ExternalBenchmark, is_external, read_external
from trinity_ops.config.options import Count, Options, Profile
from trinity_ops.config.plan import Plan
from trinity_ops.config.planning import make_plan, make_training_plan, sets_its_seed
from trinity_ops.shipped import SITE_VARIABLE


class SiteBenchmark(Document):
    schedule: str | None = None  # left out, the benchmark file's; null, none
    options: Options = Field(default_factory=Options)


class Retention(Document):
    """How many of each benchmark's newest published runs keep these. Left out, all do."""

    run_folders: Count | None = None
    weights: Count | None = None


class Digest(Document):
    schedule: str | None = "0 8 * * *"
    notifier: str | None = None  # the dotted path of an Airflow notifier's class
    arguments: dict[str, Any] = Field(default_factory=dict)


class Site(Document):
    run_root: str | None = None
    store: str | None = None
    profile: Profile | None = None
    node_num: Count | None = None
    gpu_per_node: Count | None = None
    ray_conn_id: str = "ray_default"
    aws_conn_id: str = "aws_default"
    retries: RowNumber = 2
    retry_delay_seconds: RowNumber = 60
    training_pool: str | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    code: dict[str, CodeSource] = Field(default_factory=dict)
    reruns: Annotated[RowNumber, Field(le=10)] = 0  # the most runs with other seeds for a doubtful night
    retention: Retention = Field(default_factory=Retention)
    digest: Digest = Field(default_factory=Digest)
    benchmarks_dir: Path | None = None
    benchmarks: dict[str, SiteBenchmark] = Field(default_factory=dict)

    def benchmark_names(self) -> list[str]:
        """Return the benchmarks that train, and so have a DAG."""
        names = sorted({self.name_of(file.stem) for file in self._files()})
        return [name for name in names if not is_external(self._files_for(name)[-1])]

    def benchmark(self, name: str) -> Benchmark:
        """Read only that benchmark's file, so that a broken one harms no other."""
        if is_external(file := self._file_for(name)):
            raise OpsError(f"{name} is an external benchmark, which trains nothing. Give it a --checkpoint to score.")
        return read_benchmark(file, self.name_of(name))

    def evaluation_plan(self, name: str, options: Options) -> Plan | ExternalBenchmark:
        file, name = self._file_for(name), self.name_of(name)
        options = self.options_for(name, options)
        if is_external(file):
            return read_external(file, name).limited_to(options.eval_limit)
        return make_plan(read_benchmark(file, name), options)

    def plan(self, name: str, options: Options, default_seed: int | None = None) -> Plan:
        """Return the plan for training. `options` beat the site's, which beat the benchmark file."""
        benchmark = self.benchmark(name)
        options = self.options_for(benchmark.name, options)
        if not sets_its_seed(benchmark, options):
            options.seed = default_seed
        return make_training_plan(benchmark, options)

    def name_of(self, benchmark: str) -> str:
        return name_of(self._files_for(benchmark)[0])

    def options_for(self, benchmark: str, given: Options | None = None) -> Options:
        options = (given or Options()).over(self.benchmarks.get(benchmark, SiteBenchmark()).options)
        return options.over(self.defaults_under(options.profile))

    def code_for(self, benchmark: str, given: Options) -> dict[str, Code]:
        return choose_code(self.code, self.options_for(benchmark).code or {}, given.code or {})

    def defaults_under(self, profile: Profile | None) -> Options:
        """Return the site's default options.

        The site's shape is for its own profile. Eight logical GPUs on `cpu` would only exhaust the memory.
        """
        if profile and profile != (self.profile or "gpu"):
            return Options(profile=profile)
        return Options(profile=self.profile, node_num=self.node_num, gpu_per_node=self.gpu_per_node)

    def schedule_for(self, benchmark: Benchmark) -> str | None:
        """Return the cron schedule. A benchmark with no model gets none, as it could only fail each night."""
        options, own = self.options_for(benchmark.name), self.benchmarks.get(benchmark.name, SiteBenchmark())
        trinity = dotted.layer(benchmark.trinity, benchmark.cpu.trinity if options.profile == "cpu" else {})
        if not (options.model_path or trinity.get("model.model_path")):
            return None
        return own.schedule if "schedule" in own.model_fields_set else benchmark.schedule

    def require(self, key: str) -> str:
        if value := getattr(self, key):
            return str(value)
        raise OpsError(f"No {key} is set. Put it in the site file, and name that file in {SITE_VARIABLE}.")

    def _files(self) -> list[Path]:
        folders = filter(None, (shipped.BENCHMARKS, shipped.RECIPES, self.benchmarks_dir))
        return [file for folder in folders for file in benchmark_files(folder)]

    def _file_for(self, name: str) -> Path:
        files = self._files_for(name)
        if len(own := [file for file in files if not file.is_relative_to(shipped.BENCHMARKS)]) > 1:
            raise OpsError(f"{own[0]} and {own[1]} have the same name. Rename one.")
        return files[-1]  # the site's own file replaces a shipped one

    def _files_for(self, name: str) -> list[Path]:
        if files := [file for file in self._files() if loosely(file.stem) == loosely(name)]:
            return files
        raise OpsError(unknown_name("benchmark", name, set(map(name_of, self._files()))))


def load_site(path: str | Path | None = None) -> Site:
    """Load the site file at `path`, or else the one that the environment names, or else an empty one."""
    path = path or os.environ.get(SITE_VARIABLE)
    if not path:
        return Site()
    site = parse(Site, read_yaml(Path(path)) or {}, str(path))
    if site.benchmarks_dir:
        site.benchmarks_dir = (Path(path).parent / site.benchmarks_dir.expanduser()).absolute()
        if not site.benchmarks_dir.is_dir():
            raise OpsError(f"In {path}: benchmarks_dir {site.benchmarks_dir} is not a folder.")
    try:
        site.code = by_package(site.code)
        named = {site.name_of(name): own for name, own in site.benchmarks.items()}
    except OpsError as error:
        raise OpsError(f"In {path}: {error}") from None
    if len(named) < len(site.benchmarks):
        raise OpsError(f"In {path}: one benchmark is listed twice, under two spellings.")
    site.benchmarks = named
    return site
