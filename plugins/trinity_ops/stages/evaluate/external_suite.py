"""An external benchmark's own commands, run with no shell, in a fresh output folder, and held to their item count."""

import re
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import set_aside
from trinity_ops.base.processes.children import running
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.analyze.formats import agentflow
from trinity_ops.stages.evaluate.external_results import read_results
from trinity_ops.stages.evaluate.suite import UNKNOWN_SET, Key, RunItem, Target
from trinity_ops.stages.serve.endpoints import Address

_PLACEHOLDER = re.compile(r"\{(base_url|model|out|items|index)\}")
# AgentFlow chooses the provider by looking for these in the model's name, before it looks for vllm.
_HOSTED_NAMES = re.compile(r"azure|gpt|o[134]|dashscope|claude|deepseek-(chat|reasoner)|gemini|grok")


class ExternalSuite:
    sampling: Sampling | None = None
    can_resume = False  # the program runs every item again, and may number its rows in another order

    def __init__(self, benchmark: ExternalBenchmark, out: Path) -> None:
        self._benchmark = benchmark
        self.name, self.out, self.episodes = benchmark.name, out, benchmark.items
        self.success_rule = f"{benchmark.name}'s own {benchmark.metric or 'verdict'} is 1"
        self.settings: object = benchmark.model_dump()
        self.stall_hours = benchmark.time_limit_hours + 1  # its own limit comes first

    def missing(self, done: Collection[Key]) -> list[Key | None]:
        return [None]

    @contextmanager
    def runner(self, target: Target) -> Iterator[RunItem]:
        name = target.address.model
        if self._benchmark.results.endswith(agentflow.VERDICTS) and (hosted := _HOSTED_NAMES.search(name)):
            raise OpsError(f"AgentFlow would send a model with {hosted[0]!r} in its name to a hosted API. Rename it.")
        program = _Program(self._benchmark, self.out, target.address)
        try:
            yield lambda label, _: program.run(label)
        finally:
            program.stop()

    def describe_wait(self, target: Target) -> str:
        return f"{self.name} to finish (limit: {self._benchmark.time_limit_hours:g} h; output: {self.out})"


class _Program:
    """The benchmark's commands, aimed at one replica."""

    def __init__(self, benchmark: ExternalBenchmark, out: Path, address: Address) -> None:
        self._benchmark, self._address = benchmark, address
        self.name, self.out, self.episodes = benchmark.name, out, benchmark.items
        self._deadline = 0.0

    def stop(self) -> None:
        """End the commands that are running."""
        self._deadline = 0.0

    def run(self, label: str) -> list[Episode]:
        benchmark, folder = self._benchmark, self.out / "outputs" / label
        set_aside([folder], self.out / "earlier_tries")  # some programs skip the items that they find there
        folder.mkdir(parents=True)
        base_url, model, _ = self._address
        values = {"base_url": base_url.rstrip("/"), "model": model, "out": folder, "items": self.episodes}
        self._deadline = time.monotonic() + benchmark.time_limit_hours * 3600

        crashes = self._run_items(values, folder) if benchmark.each_item else []
        if len(crashes) == self.episodes:
            raise crashes[0]
        if failure := self._run(benchmark.command, values, folder, self.out / f"{label}.log"):
            raise failure
        episodes = read_results(benchmark, folder)
        if len(episodes) > self.episodes:
            raise OpsError(
                f"{self.name} gave {len(episodes)} results in {folder}, but its file says items: {self.episodes}."
            )
        # An item that crashed must not shrink the denominator in silence.
        cause = f"{self.name} gave {len(episodes)} of {self.episodes} results. {crashes[0] if crashes else ''}".strip()
        missing = range(self.episodes - len(episodes))
        return [*episodes, *(Episode(taskset=UNKNOWN_SET, task=number, error=cause) for number in missing)]

    def _run_items(self, values: Mapping[str, object], folder: Path) -> list[OpsError]:
        def run(index: int) -> OpsError | None:
            return self._run(
                self._benchmark.each_item, {**values, "index": index}, folder, folder / f"logs/{index}.log"
            )

        pool = ThreadPoolExecutor(self._benchmark.at_once)
        try:
            return [crash for crash in pool.map(run, range(self.episodes)) if crash]
        except BaseException:
            self.stop()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _run(self, command: list[str], values: Mapping[str, object], folder: Path, log_file: Path) -> OpsError | None:
        arguments = [_PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), each) for each in command]
        env = {f"TRINITY_OPS_{name.upper()}": str(value) for name, value in values.items()}
        if not (cwd := Path(self._benchmark.folder or folder).expanduser()).is_dir():
            raise OpsError(f"{self.name} runs in {cwd}, which is not on this machine. Set folder in its file.")
        with running(self.name, arguments, log_file, env, cwd) as child:
            while True:
                try:
                    status = child.process.wait(0.5)
                    return child.failure(f"exited with status {status}") if status else None
                except subprocess.TimeoutExpired:
                    if time.monotonic() > self._deadline:
                        hours = self._benchmark.time_limit_hours
                        raise OpsError(
                            f"{self.name} ran past its time limit of {hours:g} h (log: {log_file})"
                        ) from None
