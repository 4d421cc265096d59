"""Turn a published file of episodes into an episode table. As a program, it takes one `Conversion` as JSON."""

import gc
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from pyarrow import ArrowException, parquet

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.children import running
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.episode import Episode
from trinity_ops.reports.table_files import table_writer
from trinity_ops.stages.analyze.dumps import holds_pickles, open_dump
from trinity_ops.stages.analyze.episode_table import COLUMNS, episode_of, episode_table

ROWS_AT_ONCE = 500

# Raise the number whenever the same file gives other rows. The cached tables are then made anew.
TABLE_FORMAT = (1, COLUMNS)


class Conversion(msgspec.Struct):
    source: str
    target: str
    dump: str | None  # None for a table, whose rows name their dumps
    rule: SuccessRule | None = None

    def run(self) -> None:
        source, target = Path(self.source), Path(self.target)
        with episode_table(target, table_writer(target)) as rows:
            if self.dump is None:
                for dump, episode in _table_rows(source):
                    rows(dump, episode)
            elif holds_pickles(source):  # only `analyze` reads those, as it can end a reader that hangs
                raise OpsError(f"{source} is not JSON Lines.")
            else:
                rows.add_dump(self.dump, open_dump(source, rule=self.rule))

    def run_apart(self) -> None:
        """Run in a process of its own. Airflow's API server also answers the tasks' heartbeats, and must not stall."""
        command = [sys.executable, "-P", "-m", __name__, msgspec.json.encode(self).decode()]
        log = Path(self.target).with_suffix(".log")
        with running("Reading the episodes", command, log, {}) as child:
            if status := child.process.wait():
                last_words = log.read_text(errors="replace").splitlines()[-1:]
                raise OpsError("".join(last_words) or f"Reading {self.source} ended with status {status}.")


def _table_rows(source: Path) -> Iterator[tuple[str, Episode]]:
    try:
        with parquet.ParquetFile(source) as table:
            for batch in table.iter_batches(ROWS_AT_ONCE):
                yield from ((str(row["dump"]), episode_of(row)) for row in batch.to_pylist())
    except (ArrowException, KeyError, TypeError, ValueError) as error:
        cause = f"it has no column {error}" if isinstance(error, KeyError) else str(error)
        raise OpsError(f"{source} is damaged, or not a table that `analyze --table` wrote ({cause:.200}).") from error


if __name__ == "__main__":
    gc.set_threshold(100_000)  # reading makes millions of objects that live on
    try:
        msgspec.json.decode(sys.argv[1], type=Conversion).run()
    except (OpsError, OSError) as failure:
        sys.exit(str(failure))
