"""`trinity-ops analyze` beside the scripts that it replaces, at two sizes. Pickles that you name replace its own."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.perf.timing import measure, show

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
    show(label, measure(["trinity-ops", "analyze", dump]), script and measure([sys.executable, "-c", script, dump]))


for given in sys.argv[1:]:
    beside(given, given, WITH_VERL)
with tempfile.TemporaryDirectory() as scratch:
    dump = Path(scratch, "dump")
    for episodes, tokens in () if sys.argv[1:] else ((10_000, 2048), (100_000, 256)):
        subprocess.run([sys.executable, "-m", "tests.support.dumps", dump, str(episodes), str(tokens)], check=True)
        beside(f"a pickle of {episodes} episodes", dump, WITH_VERL)
    for count in (48_000, 480_000):  # the second is a night of Countdown on GPUs
        with dump.open("w") as file:
            for n in range(count):
                eid = {"batch": n // 480, "task": n // 5 % 96, "run": n % 5, "step": 0}
                row = {"eid": eid, "reward": n % 2, "metrics": {"score": n % 2}, "response_text": f"{n:4} " * 300}
                print(json.dumps(row), file=file)
        beside(f"{count} episodes of Trinity's", dump, WITH_JSON)
        show("the same, with a table", measure(["trinity-ops", "analyze", dump, f"--table={dump}.parquet"]))
