"""`trinity-ops analyze` beside the scripts that it replaces. Pickles that you name replace its own dumps.

With --ten-times it reads only a dump of 4,800,000 episodes, once. That takes 11 GB of temporary disk space.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.perf.long_night import long_night
from tests.perf.timing import measure, show

NIGHT = 480_000  # of Countdown on GPUs

WITH_VERL = """
import collections, pickle, sys
import verl
data, turns = pickle.load(open(sys.argv[1], "rb")), collections.Counter()
for scores, messages in zip(data.batch["rm_scores"], data.non_tensor_batch["messages_list"]):
    rewards = scores[scores != 0]
    turns[bool(len(rewards) and rewards[-1] > 0), sum(each["role"] == "assistant" for each in messages)] += 1
print(turns)
"""
WITH_JSON = """
import collections, json, sys
rows = {tuple(row["eid"].values())[:3]: row["metrics"]["score"] >= 1 for row in map(json.loads, open(sys.argv[1]))}
print(collections.Counter(rows.values()))
"""


def beside(label, dump, script):
    show(label, measure(["trinity-ops", "analyze", dump]), measure([sys.executable, "-c", script, dump]))


def bare_rows(count):
    for n in range(count):
        eid = {"batch": n // 480, "task": n // 5 % 96, "run": n % 5, "step": 0}
        yield {"eid": eid, "reward": n % 2, "metrics": {"score": n % 2}, "response_text": f"{n % NIGHT:4} " * 300}


def recorded_rows():
    """A night as our recorder writes it into a run folder, with all that Trinity's `to_dict` gives."""
    for number, row in enumerate(long_night()):
        row["eid"]["suffix"] = f"{number:06x}"
        row["info"] = {
            "model_version": row["eid"]["batch"],
            "task_index": {"taskset_id": 0} | row["info"]["task_index"],
        }
        row["metrics"]["time/run_execution"] = 1 + number / 7919
        yield {"type": "SFT", "prompt_length": 140} | row


def write(dump, rows):
    with dump.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return f"{dump.stat().st_size / 1e9:.1f} GB"


def all_rows(dump):
    for episodes, tokens in ((10_000, 2048), (100_000, 256)):
        subprocess.run([sys.executable, "-m", "tests.support.dumps", dump, str(episodes), str(tokens)], check=True)
        beside(f"a pickle of {episodes} episodes", dump, WITH_VERL)
    for count in (NIGHT // 10, NIGHT):
        beside(f"{count} episodes of Trinity's ({write(dump, bare_rows(count))})", dump, WITH_JSON)
    beside(f"{NIGHT} episodes as a run folder has them ({write(dump, recorded_rows())})", dump, WITH_JSON)
    show("the same, with a page", measure(["trinity-ops", "analyze", dump, f"--html={dump}.html"]))
    show("the same, with a table", measure(["trinity-ops", "analyze", dump, f"--table={dump}.parquet"], runs=1))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pickles", nargs="*")
parser.add_argument("--ten-times", action="store_true")
arguments = parser.parse_args()
for given in arguments.pickles:
    beside(given, given, WITH_VERL)
with tempfile.TemporaryDirectory() as scratch:
    path = Path(scratch, "dump")
    if arguments.ten_times:
        size = write(path, bare_rows(10 * NIGHT))
        show(f"{10 * NIGHT} episodes of Trinity's ({size})", measure(["trinity-ops", "analyze", path], runs=0))
    elif not arguments.pickles:
        all_rows(path)
