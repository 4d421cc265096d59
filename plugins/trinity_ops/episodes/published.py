"""The files of episodes that a published run has, and which of them pose the same tasks as another run's."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.base.files import json_digest
from trinity_ops.config.benchmark import Success
from trinity_ops.config.success import SuccessRule
from trinity_ops.episodes.convert import TABLE_FORMAT, Conversion
from trinity_ops.episodes.filters import Filters
from trinity_ops.records.analysis import Analysis
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.records.summary import Evaluation, Results, Summary
from trinity_ops.stages.analyze.analyze import analyze_dumps
from trinity_ops.store.download import checked_chunks, published
from trinity_ops.store.manifest import Manifest
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun

TRAINING, TRAINING_SET = "training", "train"
LARGE_BYTES = 8 * 2**20  # a smaller file is read sooner than a process starts
MAX_RUNS = 30  # that are shown together

_LAYOUT = RunFolder(Path())


@dataclass(frozen=True)
class EpisodeFile:
    stored: StoredRun
    manifest: Manifest
    name: str
    dumps: Sequence[str]  # one, but for the table of an analysis
    sets: dict[str, str] = field(default_factory=dict)  # for each, a value that is equal where its tasks are
    rule: SuccessRule | None = None

    @property
    def key(self) -> str:
        """Its table's name in the cache. Publishing other episodes changes it."""
        return json_digest([TABLE_FORMAT, self.manifest.files[self.name].sha256, self.dumps, self.rule])

    @property
    def size(self) -> int:
        return self.manifest.files[self.name].size

    @property
    def is_table(self) -> bool:
        return self.name == str(_LAYOUT.episode_table)

    @property
    def is_large(self) -> bool:
        return self.size > (LARGE_BYTES // 8 if self.is_table else LARGE_BYTES)  # a table is compressed

    def download(self, target: Path) -> Path:
        with target.open("wb") as file:
            file.writelines(checked_chunks(self.stored, self.name, self.manifest))
        return target

    def make_table(self, scratch: Path) -> Path:
        source, table = self.download(scratch / "download"), scratch / "table.parquet"
        conversion = Conversion(str(source), str(table), None if self.is_table else self.dumps[0], self.rule)
        try:
            if self.is_large:
                conversion.run_apart()
            else:
                conversion.run()
        except OpsError as error:
            raise OpsError(str(error).replace(str(source), self.stored.locate(self.name))) from error
        return table


def episode_files(stored: StoredRun, summary: Summary | None) -> list[EpisodeFile]:
    """Return the run's training episodes, then those of each set of weights. A broken run has none."""
    if not (summary and (results := summary.results)):
        return []
    manifest, files = published(stored), []
    if results.training:
        sets = {TRAINING_SET: results.training.tasks.sha256}
        name = str(_LAYOUT.training_episodes)
        files.append(EpisodeFile(stored, manifest, name, [TRAINING], sets, _success_rule(results)))
    for benchmark, evaluation in results.evaluations.items():
        for label, scores in evaluation.scores.models.items():
            sets = {name: _identity(benchmark, evaluation, name) for name in scores.by_taskset}
            name = f"{evaluation.folder}/{label}.jsonl"
            files.append(EpisodeFile(stored, manifest, name, [dump_name(evaluation, label)], sets))
    if not results.evaluations:
        files.append(EpisodeFile(stored, manifest, str(_LAYOUT.episode_table), list(results.analysis)))
    return [file for file in files if file.name in manifest.files]


def dump_name(evaluation: Evaluation, label: str | None = None) -> str:
    """Return the name that the analysis gives the episodes of some weights, by default the last."""
    file = PurePosixPath(evaluation.folder, label or [*evaluation.scores.models][-1])
    return str(file.relative_to(_LAYOUT.evaluation))


def _identity(benchmark: str, evaluation: Evaluation, taskset: str) -> str:
    """Return a digest of a set's data. An external benchmark numbers its own tasks, so its name stands in."""
    return evaluation.held_out[taskset].sha256 if taskset in evaluation.held_out else f"{benchmark}/{taskset}"


def _success_rule(results: Results) -> SuccessRule:
    given = {name: results.settings.get(f"success.{name}") for name in ("metric", "at_least")}
    return Success(**{name: value for name, value in given.items() if value is not None}).by_reward


def narrowed(files: Sequence[EpisodeFile], filters: Filters) -> list[EpisodeFile]:
    """Return the files that can hold such episodes, so that the held-out ones never wait for training's."""
    dump, taskset = filters.dump, filters.set
    dumps = {name for file in files for name in file.dumps}
    if dump is not None and dump not in dumps:
        raise OpsError(unknown_name("dump", dump, dumps))
    sets = {name for file in files for name in file.sets}
    if taskset is not None and taskset not in sets and all(file.sets for file in files):
        raise OpsError(unknown_name("set", taskset, sets))
    return [file for file in files if _may_hold(file, filters)]


def _may_hold(file: EpisodeFile, filters: Filters) -> bool:
    has_set = filters.set is None or filters.set in file.sets or not file.sets
    return has_set and (filters.dump is None or filters.dump in file.dumps)


def choose_files(
    runs: Sequence[tuple[StoredRun, Summary | None]], filters: Filters, seen_in: str | None = None
) -> tuple[list[EpisodeFile], list[str]]:
    """Return the files of these runs that the filters need, oldest run first, and why any run is left out.

    A row number means the same task only in the same data. So for one task, all files must have the set of the first
    run, as its dump `seen_in` has it.
    """
    (stored, summary), *others = {str(run): (run, summary) for run, summary in runs}.values()
    if not (every := episode_files(stored, summary)):
        raise OpsError(f"{stored} published no episodes.")
    if others and filters.task is not None and filters.set is None:
        raise OpsError("To see a task across runs, name its set too.")
    files, remarks = narrowed(every, filters), []
    origins = narrowed(every, filters.model_copy(update={"dump": seen_in})) if seen_in else files
    taskset = None if filters.task is None else filters.set
    wanted = {file.sets[taskset] for file in origins if taskset in file.sets}

    def poses_the_task(file: EpisodeFile) -> bool:
        return taskset is None or file.sets.get(taskset) in wanted

    files = [file for file in files if not file.sets or poses_the_task(file)]
    for other, summary in others:
        own = [file for file in episode_files(other, summary) if _may_hold(file, filters) and poses_the_task(file)]
        files += own
        if not own:
            reason = f"its set {taskset} is missing, or has other tasks" if taskset else "it has no such episodes"
            remarks.append(f"{other} is left out: {reason}.")
    return sorted(files, key=lambda file: file.stored.run), remarks


def analyze_published(stored: StoredRun, threshold: float | None, table: Path | None) -> dict[str, Analysis]:
    """Analyse a published run's episodes anew, as `analyze` does those of a run folder."""
    if not (files := episode_files(stored, stored.summary())) or files[0].is_table:
        raise OpsError(f"{stored} published no dumps: it is broken, or is itself an analysis.")
    with tempfile.TemporaryDirectory(prefix="trinity-ops-dumps-") as scratch:
        dumps = {file.dumps[0]: file.download(Path(scratch, f"{number}.jsonl")) for number, file in enumerate(files)}
        return analyze_dumps(dumps, threshold, table, files[0].rule)


def recent_runs(known: Iterable[RunEntry], run: StoredRun, count: int) -> list[RunEntry]:
    """Return the newest other runs of a run's benchmark that have results, newest first."""
    others = [entry for entry in known if entry.benchmark == run.benchmark and entry.run != run.run]
    return [entry for entry in reversed(others) if entry.status != "broken"][:count]
