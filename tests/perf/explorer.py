"""The episode explorer on a night of 480,000 episodes in a real S3 server, through Airflow's real API server.

It fails if a filtered page takes a second, a search three, or the server and its children grow by 500 MB.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tests.perf.long_night import long_night
from tests.perf.timing import measure, show
from tests.support.apis import AirflowApi
from tests.support.explored import publish_explored
from tests.support.lone_api_server import api_server
from tests.support.seaweed import BUCKET, seaweed_server
from trinity_ops.store.backends import open_store

PAGES = {
    "the first page": "episodes",
    "the last page": "episodes?page=99999",
    "steps, outcome and reward": "episodes?step=400..600&outcome=failed&reward=..0.5",
    "set and length, longest first": "episodes?set=train&tokens=300..&sort=-length",
    "disputed": "episodes?disputed=true",
    "a transcript": "episode?name=training:345678",
    "a task across steps": "task?dump=training&set=train&task=77",
}
SEARCHES = {
    "a search with no match": "episodes?search=Zebra+crossing",
    "a search with a few": "episodes?search=%3D+777+let+me",
    "a search that matches all": "episodes?search=we&sort=reward",
    "a search beyond ASCII": "episodes?search=s%C3%A9",
}


class Usage:
    """What a process's children use together: their most memory in MB, and their processor time."""

    def __init__(self, pid):
        self._process = psutil.Process(pid)
        self.start = self.peak = self.now()
        threading.Thread(target=self._watch, daemon=True).start()

    def now(self):
        return sum(each.memory_info().rss for each in self._process.children(recursive=True)) / 1e6

    def processor_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._process.children(recursive=True))

    def _watch(self):
        while True:
            with suppress(psutil.Error):
                self.peak = max(self.peak, self.now())
            time.sleep(0.1)


def explore(server, run):
    http, too_slow = AirflowApi(server.url, server.user, server.password).http, []

    def seconds(page):
        started = time.perf_counter()
        while (reply := http.get(f"/trinity-ops/runs/{run}/{page}")).status_code == 202:
            time.sleep(1)
        assert reply.status_code == 200, reply.text[-2000:]
        return time.perf_counter() - started

    http.get("/trinity-ops/").raise_for_status()
    usage = Usage(server.process.pid)
    print(f"opening it, once: {seconds('episodes'):.0f} s, growing by {usage.peak - usage.start:.0f} MB", flush=True)
    for pages, limit in ((PAGES, 1), (SEARCHES, 3)):
        for label, page in pages.items():
            used = usage.processor_seconds()
            taken = statistics.median(seconds(page) for _ in range(3))
            used = (usage.processor_seconds() - used) / 3
            print(f"{label}: {taken:.2f} s, and {used:.2f} s of processor time", flush=True)
            too_slow += [label] if taken >= limit else []
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(seconds, [*PAGES.values(), *SEARCHES.values()]))
    growth = usage.peak - usage.start
    print(f"the most that the server grew, with eight requests at once too: {growth:.0f} MB", flush=True)
    return too_slow + (["memory"] if growth >= 500 else [])


with tempfile.TemporaryDirectory() as scratch:
    folders = {name: Path(scratch, name) for name in ("s3", "runs", "airflow")}
    for folder in folders.values():
        folder.mkdir()
    with seaweed_server(folders["s3"]) as seaweed:
        os.environ |= seaweed.environment | {"AWS_EC2_METADATA_DISABLED": "true"}
        url = f"s3://{BUCKET}/explorer"
        stored = publish_explored(open_store(url), folders["runs"], 0, rows=long_night(), tasks=7680, solved=5000)
        print(f"{stored.manifest().files['training/episodes.jsonl'].size / 1e6:.0f} MB of episodes", flush=True)
        with api_server(folders["airflow"], url, {"TMPDIR": str(folders["airflow"])}) as server:
            missed = explore(server, stored)
        command = ["trinity-ops", "episodes", "countdown/latest", f"--store={url}", "--search=zebra"]
        show("the command's search", measure(command, env=os.environ | {"TMPDIR": str(folders["airflow"])}))
sys.exit(f"Over the limit: {', '.join(missed)}" if missed else 0)
