"""`trinity-ops score` beside Trinity's math_reward. Give it GSM8K's train.jsonl, whose solutions become the replies."""

import json
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from tests.perf.timing import measure, show

WITH_TRINITY = """
import json, sys
from trinity.common.rewards.math_reward import MathRewardFn
reward = MathRewardFn()
for row in map(json.loads, open(sys.argv[1])):
    print(reward(response=row["response"], truth=row["answer"]))
"""

solutions = [json.loads(line)["answer"] for line in Path(sys.argv[1]).read_text().splitlines()]
with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
    for count in (5_000, 50_000):
        file.seek(0)
        for solution in islice(cycle(solutions), count):
            working, _, result = solution.rpartition("#### ")
            reply = f"<think>{working}</think><answer>{result}</answer>"
            print(json.dumps({"response": reply, "answer": solution}), file=file)
        file.flush()
        theirs = measure([sys.executable, "-c", WITH_TRINITY, file.name]) if count == 5_000 else None
        show(f"{count} replies", measure(["trinity-ops", "score", "gsm8k", file.name]), theirs)
