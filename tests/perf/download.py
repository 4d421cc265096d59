"""On a real S3 server: 2 GB through the run's page in Airflow with curl, beside `trinity-ops download`."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.perf.timing import measure, show
from tests.support.airflow_pages import airflow_with_pages
from tests.support.nights import finished_run
from tests.support.seaweed import seaweed_server
from trinity_ops.base.files import file_digest
from trinity_ops.stages.publish.publish import publish

NAME = "model/large.bin"


def compare(pages, env, scratch):
    run, out = finished_run(scratch / "runs", night=0), scratch / "out"
    with (run.path / NAME).open("wb") as file:
        file.writelines(os.urandom(10**8) for _ in range(20))
    publish(run, pages.new_store())

    def clear():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()

    url, token = f"{pages.url}/trinity-ops/runs/countdown/{run.id}/files/{NAME}", pages.cookie("reader")["value"]
    curl = ["curl", "--fail", "--compressed", "--noproxy", "*", "--cookie", f"_token={token}", "-o", out / "saved", url]
    from_page = measure(curl, 3, clear)
    assert file_digest(out / "saved") == file_digest(run.path / NAME)
    command = ["trinity-ops", "download", "latest", NAME, f"--store={pages.store_url}", f"--out={out}"]
    show("the page's download", from_page, measure(command, 3, clear, env=env))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, seaweed_server(Path(folder)) as seaweed:
        Path(folder, "airflow").mkdir()
        with airflow_with_pages(Path(folder, "airflow"), seaweed) as pages:
            compare(pages, os.environ | seaweed.environment, Path(folder))
