"""Long histories, quickly: each run is a summary, judged by the real code, with no files beside it."""

from datetime import UTC, datetime, timedelta

from tests.support.nights import publish_night
from trinity_ops.config.code import Code
from trinity_ops.config.run_plan import RunTags
from trinity_ops.records.run_folder import make_run_id
from trinity_ops.records.summary import Origin
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.run_entry import entry_of
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.store.upload import write_run
from trinity_ops.verdict.judging import judge

HEALTHY = (0.50, 0.51, 0.49, 0.50, 0.52, 0.49)


def model_summary(folder):
    """Return a summary that `History` copies. Making it is the slow part."""
    return publish_night(FolderStore(folder / "store"), folder / "runs", 0).summary()


def commit(letter, *, is_sites_own=True):
    return {"trinity-rft": Code(git="/git/trinity", pinned=letter * 40, is_sites_own=is_sites_own)}


class History:
    """Each run starts a day after the last, and the first `days_ago`."""

    def __init__(self, store, model, days_ago, benchmark="countdown"):
        self.store, self.benchmark, self._model = store, benchmark, model
        self._next, self.entries = datetime.now(UTC) - timedelta(days=days_ago), []

    def _new_run(self):
        started, self._next = self._next, self._next + timedelta(days=1)
        return StoredRun(self.store, self.benchmark, make_run_id(started, self.benchmark))

    def add(self, score=0.5, speed=1000, lr=None, dag_id=None, dag_run=None, **tags):
        stored = self._new_run()
        origin = Origin(dag_id=dag_id or f"bench_{self.benchmark}", run_id=dag_run or stored.run)
        names = {"benchmark": self.benchmark, "run": stored.run, "origin": origin, "purpose": "nightly"}
        summary = self._model.model_copy(update=names | tags, deep=True)
        solved = summary.results.trained.scores.last.solved
        solved.value, solved.low, solved.high = score, score - 0.05, score + 0.05
        summary.results.training.tokens_per_second = speed
        if lr:
            summary.results.options["lr"] = summary.results.settings["algorithm.optimizer.lr"] = lr
        earlier = [entry for entry in self.entries if entry.comparison_key]
        summary.verdict = judge(entry_of(summary), earlier, read_policy(self.store, self.benchmark))
        write_run(stored, summary, {})
        return self._keep(summary)

    def add_healthy(self, **settings):
        return [self.add(score, **settings) for score in HEALTHY]

    def add_broken(self, purpose="nightly", cause="out of memory"):
        return self._keep(record_outcome(self._new_run(), Failure("train", cause), tags=RunTags(purpose=purpose)))

    def _keep(self, summary):
        self.entries.append(entry_of(summary))
        return self.entries[-1]
