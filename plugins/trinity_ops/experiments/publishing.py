"""Write a study's result to the store: as JSON, as a page that opens offline, and as Markdown."""

from typing import Any

from trinity_ops.experiments import wording
from trinity_ops.experiments.results import StudyResult, key_of
from trinity_ops.reports.render import render
from trinity_ops.store.backends import Store


def render_study(result: StudyResult, template: str = "experiments/study.html", **more: Any) -> str:
    return render(template, study=result, wording=wording, **more)


def publish_result(store: Store, result: StudyResult) -> None:
    texts = {
        ".html": render_study(result),
        ".md": wording.as_markdown(result),
        ".json": result.model_dump_json(indent=2),
    }
    for suffix, text in texts.items():
        store.write(key_of(result.benchmark, result.id, suffix), text)
