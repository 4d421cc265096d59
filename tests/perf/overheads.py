"""What starting costs: the command, and parsing the DAGs."""

import sys
import tempfile
from pathlib import Path

from tests.perf.timing import measure, show
from trinity_ops import shipped

ONE_TASK = """
from airflow.sdk import DAG, BaseOperator
with DAG("one", schedule=None):
    BaseOperator(task_id="one")
"""
PARSE = "import runpy, sys; [runpy.run_path(file) for file in sys.argv[1:]]"

show(
    "--help, beside a bare Python",
    *(measure(each, 9) for each in (["trinity-ops", "--help"], [sys.executable, "-c", ""])),
)
show("configure --dry-run", measure(["trinity-ops", "configure", "guru_math", "--dry-run", "--node-num=4"]))
with tempfile.TemporaryDirectory() as scratch:
    (one := Path(scratch, "one.py")).write_text(ONE_TASK)
    parsed = (measure([sys.executable, "-c", PARSE, *files], 9) for files in (shipped.DAGS.glob("*.py"), [one]))
    show("all DAGs, beside one of one task", *parsed)
