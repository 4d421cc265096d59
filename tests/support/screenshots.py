"""Every page, light, dark and on a phone, on made-up nights in a real Airflow: python -m ... FOLDER.

`run-light.png` is `docs/run.png`, and `overview-light.png` is `docs/overview.png`.
"""

import random
import sys
import tempfile
from pathlib import Path

from tests.support.browser import browser_page
from tests.support.command import eventually
from tests.support.live import configured_run, trained_run, training_job
from tests.support.lone_api_server import api_server
from tests.support.nights import publish_night, run_id
from tests.support.studies import Lab, noisy
from trinity_ops.cluster.leases import GpuLease
from trinity_ops.config.code import Code, Commit
from trinity_ops.experiments.publishing import publish_result
from trinity_ops.records.summary import Origin
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.live import LiveRecord
from trinity_ops.store.stored_run import StoredRun

# Each benchmark's usual score in thousandths, and its last night's.
SCORES = {"countdown": (612, 541), "gsm8k": (768, 771), "frozen_lake": (829, 874), "guru_math": (486, None)}
NIGHTS = 12
COMMIT = Commit(id="4f1c9be27a" * 4, subject="Normalise advantages over the whole batch")
CODE = {"trinity-rft": Code(git="https://example.com/trinity", ref="main", pinned=COMMIT.id, history=[COMMIT])}
VIEWS = {
    "light": {"color_scheme": "light", "viewport": {"width": 1280, "height": 900}},
    "dark": {"color_scheme": "dark", "viewport": {"width": 1280, "height": 900}},
    "narrow": {"color_scheme": "light", "viewport": {"width": 390, "height": 800}},
}


def publish_history(store, runs):
    chance = random.Random(1)
    for benchmark, (usual, last) in SCORES.items():
        for night in range(NIGHTS - (last is None)):
            is_last = night == NIGHTS - 1
            origin = {"dag_id": f"bench_{benchmark}", "run_id": f"night-{night}"}
            settings = {"benchmark": benchmark, "tasks": 1000, "base": usual // 3, "speed": chance.gauss(21_000, 300)}
            settings |= {"solved": last, "verl": "0.8.1"} if is_last else {"solved": round(chance.gauss(usual, 8))}
            if benchmark == "countdown":
                run = trained_run(runs, night, 1000, {"best": settings["solved"] / 1000}, **settings)
                run.plan.code = CODE
                publish(run, store, origin)
            else:
                publish_night(store, runs, night, origin, **settings)


def train_up_to(step, job, store, run):
    job.tell(step)
    record = LiveRecord(store, run.plan.name, run.id)
    eventually(lambda: (status := record.status()) and status.step == step, 120)


def break_a_run(store, runs):
    run = configured_run(runs, NIGHTS - 1, store.locate(""), steps=906, benchmark="guru_math", tasks=1000)
    origin = {"dag_id": "bench_guru_math", "run_id": "last"}
    with training_job(run, origin) as job:
        job.tell("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB.")
        train_up_to(212, job, store, run)
    GpuLease(run.path).release()  # or the next job would wait for the killed one's to lapse
    cause = "Error in Trainer, after 212 of 906 steps. Cause: torch.OutOfMemoryError: CUDA out of memory."
    record_outcome(StoredRun(store, "guru_math", run.id), Failure("train", cause), Origin(**origin))


def publish_studies(store, folder):
    """Return the addresses of an experiment and a bisection, whose own runs are in another store."""
    lab = Lab(folder, commits=8)
    lab.outcome = lambda commit, options: noisy(35 if commit >= 6 else 50 + 10 * (options.lr == 1e-5), options)
    experiment = lab.experiment(vary={"code.my-envs": [lab.commits[0], "main"], "lr": [3e-5, 1e-5]})
    results = {"experiment": experiment, "bisection": lab.bisect(good=lab.commits[0], bad="main", lr=3e-5)}
    for result in results.values():
        publish_result(store, result)
    return {name: f"/trinity-ops/studies/countdown/{result.id}" for name, result in results.items()}


def take_screenshots(airflow, out, studies):
    before, after, tonight = (f"countdown/{run_id(night)}" for night in range(NIGHTS - 2, NIGHTS + 1))
    pages = {
        "overview": "/plugin/benchmarks",
        "run": f"/trinity-ops/runs/{tonight}",
        "tab": "/dags/bench_countdown/runs/tonight/plugin/benchmark",
        "history": "/trinity-ops/benchmarks/countdown",
        "report": f"/trinity-ops/runs/{after}",
        "compare": f"/trinity-ops/compare?before={before}&after={after}",
        "flips": f"/trinity-ops/flips?before={before}&after={after}",
        "episodes": f"/trinity-ops/runs/{after}/episodes?outcome=failed",
        "transcript": f"/trinity-ops/runs/{after}/episode?name=trained:7",
        "studies": "/trinity-ops/studies",
        **studies,
        "broken": f"/trinity-ops/runs/guru_math/{run_id(NIGHTS - 1, 'guru_math')}",
    }
    with browser_page(airflow) as page:
        for view, settings in VIEWS.items():
            page.emulate_media(color_scheme=settings["color_scheme"])
            page.set_viewport_size(settings["viewport"])
            for name, path in pages.items():
                page.goto(path, wait_until="networkidle")
                for summary in page.locator("summary").all()[:1]:
                    summary.click()
                for chart in page.locator("[data-metric]").all():  # each is drawn when it comes into view
                    chart.scroll_into_view_if_needed()
                    chart.locator("canvas").first.wait_for()
                page.evaluate("scrollTo(0, 0)")
                if name == "run":
                    page.locator("[data-metric]").first.hover(position={"x": 215, "y": 110})
                page.wait_for_timeout(1000)
                page.screenshot(path=out / f"{name}-{view}.png", full_page=name != "run" or view == "narrow")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, api_server(Path(scratch)) as airflow:
        runs = Path(scratch, "runs")
        publish_history(airflow.store, runs)
        break_a_run(airflow.store, runs)
        studies = publish_studies(airflow.store, Path(scratch, "lab"))
        airflow.send("POST", "/dags/bench_countdown/dagRuns", dag_run_id="tonight", logical_date=None)
        running = configured_run(runs, NIGHTS, airflow.store.locate(""), tasks=1000)
        running.plan.code = CODE
        running.save()
        with training_job(running, {"dag_id": "bench_countdown", "run_id": "tonight"}, collapses_at=480) as job:
            train_up_to(640, job, airflow.store, running)
            take_screenshots(airflow, Path(sys.argv[1]), studies)
