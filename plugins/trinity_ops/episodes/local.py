"""The episodes at a path or a URL: whatever `analyze` reads, or a table that it wrote."""

import json
import secrets
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute, json_digest
from trinity_ops.episodes.cache import LARGE, TableCache
from trinity_ops.episodes.convert import TABLE_FORMAT, Conversion
from trinity_ops.episodes.query import EpisodeTable
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.analyze.analyze import analyze
from trinity_ops.stages.analyze.search import Source, find_dumps


def open_path(location: str, threshold: float | None = None) -> tuple[EpisodeTable, list[str]]:
    """Return the episodes at `location`, and remarks on them: the analysis's notes, and the files that it skipped."""
    is_table = "://" not in location and location.lower().endswith(".parquet")
    if is_table and threshold is not None:
        raise OpsError("A table's outcomes are settled, so --threshold does not apply. Filter it with --reward.")
    remarks: list[str] = []

    def make_table(scratch: Path) -> Path:
        table = scratch / "table.parquet"
        if is_table:
            Conversion(str(absolute(location)), str(table), None).run()
            return table
        for name, analysis in analyze(location, threshold, table, save=False).items():
            remarks.extend(f"{name}: {note}" for note in analysis.notes)
            remarks.extend(f"Skipped {file}: {reason}" for file, reason in analysis.skipped.items())
        return table

    def make_remarks(scratch: Path) -> Path:
        (scratch / "remarks.json").write_text(json.dumps(remarks))
        return scratch / "remarks.json"

    cache = TableCache()
    if "://" in location:  # a bucket's listing does not tell whether its dumps have changed, so nothing is kept
        table = EpisodeTable(location, cache.fill(key := secrets.token_hex(), make_table, LARGE))
        cache.discard(key)
        return table, remarks
    key = json_digest([TABLE_FORMAT, threshold, _state_of(absolute(location))])
    if (kept := cache.open(f"{key}-remarks")) is None:
        cache.discard(key)  # only reading the dumps again gives the remarks
    table = EpisodeTable(location, cache.fill(key, make_table, LARGE))
    with kept or cache.fill(f"{key}-remarks", make_remarks, LARGE, spare=[key]) as file:
        return table, json.load(file)


def _state_of(path: Path) -> Any:
    """Return a value that changes when the dumps do."""
    folder = RunFolder(path)
    if folder.record.is_file():
        files, skipped = [folder.record, *folder.dumps().values()], {}
    else:
        found = find_dumps(path)
        files, skipped = [file for source in found.dumps.values() for file in _files_of(source)], found.skipped
    return [str(path), skipped, [(str(file), (now := file.stat()).st_size, now.st_ctime_ns) for file in files]]


def _files_of(source: Source) -> list[Path]:
    if isinstance(source, list):
        return source
    return sorted(file for file in source.iterdir() if file.is_file()) if source.is_dir() else [source]
