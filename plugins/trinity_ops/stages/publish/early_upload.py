"""Send a run's weights to the store while it is evaluated, so that `publish` finds them there.

A process of its own sends them. A thread would take turns with the episodes for Python's lock, and one that is stuck in
a request would keep the job, and so the GPUs, from ending.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.models import weights_digest
from trinity_ops.base.processes.children import running
from trinity_ops.records.run import Run
from trinity_ops.store.backends import Store, open_store
from trinity_ops.store.known_digests import KnownDigest, wait_until_changes_show
from trinity_ops.store.manifest import MODEL
from trinity_ops.store.run_record import load_run
from trinity_ops.store.sources import STOP_NOTICED_SECONDS
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.store.upload import send_ahead

log = logging.getLogger(__name__)

_NICENESS = 10


@contextmanager
def uploading_weights(run: Run) -> Iterator[None]:
    """Upload the run's model during the block. Leaving it stops the upload, and keeps the files that are finished."""
    with ExitStack() as stack:
        try:
            if run.store and _model_files(run):
                stack.enter_context(_uploader(run))
        except OSError as error:
            log.warning("The upload of the weights did not start, and is left to publish: %s", error)
        yield


@contextmanager
def _uploader(run: Run) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", __name__, str(run.path)]
    with running("The upload of the weights", command, run.folder.logs / "upload.log", {}) as uploader:
        try:
            yield
        finally:
            if uploader.process.poll():
                log.warning("%s", uploader.failure("failed, and is left to publish"))
            uploader.process.terminate()  # a process that was forked meanwhile may hold the keeper's input open


def _model_files(run: Run) -> dict[str, Path]:
    return {name: path for name, path in run.folder.artifacts().items() if name.startswith(MODEL)}


def send_weights(run: Run, store: Store, stop: threading.Event) -> None:
    """Send the model's files, and leave in the run folder each digest that `publish` would have to read them for."""
    files = _model_files(run)
    wait_until_changes_show(files.values())
    known = KnownDigest.of_weights(run.folder, run.folder.model)
    pool = ThreadPoolExecutor(1)
    hashing = pool.submit(lambda: known.remember(known.recall(lambda: weights_digest(run.folder.model))))
    pool.shutdown(wait=False)
    send_ahead(StoredRun(store, run.plan.name, run.id), run.folder, files, stop)
    while not (hashing.done() or stop.is_set()):
        wait([hashing], STOP_NOTICED_SECONDS)
    if hashing.done():
        hashing.result()


def main(run_dir: Path) -> int:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    os.nice(_NICENESS)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("trinity_ops").setLevel(logging.INFO)
    try:
        run = load_run(run_dir)
        send_weights(run, open_store(str(run.store)), stop)
    except (OpsError, OSError) as error:
        print(error if stop.is_set() else f"Error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(Path(sys.argv[1])))  # a normal exit would wait for threads that are stuck in requests
