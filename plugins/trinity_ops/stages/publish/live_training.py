"""Send training's metrics to the run's live record, and work out its step, its pace and its diagnoses."""

import hashlib

from trinity_ops.records.analysis import Groups
from trinity_ops.records.live import LiveStatus
from trinity_ops.records.run import Run
from trinity_ops.stages.analyze.tally import SAME_REWARD
from trinity_ops.store.live import LiveRecord, in_chunks
from trinity_ops.trinity_adapter.metrics import last_trained_step, seconds_a_step
from trinity_ops.trinity_adapter.metrics_log import MetricsLog
from trinity_ops.trinity_adapter.reward_spreads import RewardSpreads
from trinity_ops.verdict.diagnoses import diagnose_so_far


class TrainingSender:
    def __init__(self, run: Run, record: LiveRecord) -> None:
        self._settings = run.plan.training.trinity if run.plan.training else {}
        self._record = record
        self._log = MetricsLog(run.folder.metrics_log)
        self._spreads = RewardSpreads(run.folder.training_episodes)
        self._version_sent: object = None

    def send(self, status: LiveStatus) -> None:
        """Send the chunks that differ from those that `status` lists, and bring it up to date."""
        if (version := self._log.version()) == self._version_sent:
            return
        metrics = self._log.read()  # all of it, because a resume rewrites the log
        status.step, status.seconds_a_step = last_trained_step(metrics.trainer), seconds_a_step(metrics.trainer)
        chunks = in_chunks(metrics)
        status.metric_chunks = {first: digest for first, digest in status.metric_chunks.items() if first in chunks}
        for first_step, chunk in chunks.items():
            text = chunk.to_json()
            digest = hashlib.sha256(text.encode()).hexdigest()[:16]
            if digest != status.metric_chunks.get(first_step):
                self._record.write_metrics(first_step, text)
                status.metric_chunks[first_step] = digest
        if status.stage == "train" or not chunks:  # the later stages keep what training found
            status.diagnoses = diagnose_so_far(metrics, self._settings, self._groups())
        self._version_sent = version

    def _groups(self) -> dict[int, Groups]:
        return {
            step: Groups(count=len(spreads), no_reward_spread=sum(spread <= SAME_REWARD for spread in spreads))
            for step, spreads in self._spreads.read().items()
        }
