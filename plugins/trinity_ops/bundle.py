"""An Airflow DAG bundle for the site's own benchmark files."""

from contextlib import suppress
from pathlib import Path

from airflow.dag_processing.bundles.base import BaseDagBundle

from trinity_ops import shipped
from trinity_ops.base.files import write_atomically
from trinity_ops.config.benchmark import benchmark_files, loosely
from trinity_ops.config.external import is_external
from trinity_ops.config.site import load_site

_DAG_FILE = '''\
"""The Airflow DAG of one benchmark file. trinity-ops writes this; edit the YAML instead."""

# The YAML was saved at {saved}. A change here makes Airflow parse this file again at once.

from trinity_ops.pipeline import benchmark_dag

dag = benchmark_dag({name!r})
'''


class BenchmarksBundle(BaseDagBundle):
    """Writes one DAG file for each YAML in the site's `benchmarks_dir`.

    Airflow keeps import errors by file, and stops every DAG of a file that has one. So each needs its own.
    """

    supports_versioning = False

    @property
    def path(self) -> Path:
        return self.base_dir / "dags"

    def get_current_version(self) -> None:
        return None

    def initialize(self) -> None:
        self.refresh()
        super().initialize()

    def refresh(self) -> None:
        folder = load_site().benchmarks_dir
        have_a_dag = {loosely(file.stem) for file in benchmark_files(shipped.BENCHMARKS)}
        files = [
            file
            for file in (benchmark_files(folder) if folder else ())
            if loosely(file.stem) not in have_a_dag and not is_external(file)
        ]
        wanted = {self.path / f"{file.name}.py": _dag_file(file) for file in files}
        self.path.mkdir(parents=True, exist_ok=True)
        for path in set(self.path.glob("*.py")) - wanted.keys():
            path.unlink(missing_ok=True)
        for path, text in wanted.items():
            if not path.exists() or path.read_text() != text:
                write_atomically(path, text)


def _dag_file(benchmark: Path) -> str:
    saved = None
    with suppress(OSError):  # its DAG then shows the error
        saved = benchmark.stat().st_mtime
    return _DAG_FILE.format(name=benchmark.stem, saved=saved)
