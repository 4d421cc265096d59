"""avg@k, pass@k and maj@k, in the terminal and in the report."""

import re

from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Scores
from trinity_ops.reports import render
from trinity_ops.reports.sampling_text import describe_at_k
from trinity_ops.stages.evaluate.at_k import at_k
from trinity_ops.verdict import statistics


def scores(**samples):
    """Each set has two tasks, and only the first sample of the first is right."""
    sets = {
        name: [
            Episode(taskset=name, task=task, sample=n, success=not task + n, vote=str(min(1, task + n)))
            for task in range(2)
            for n in range(count)
        ]
        for name, count in samples.items()
    }

    def score(episodes):
        return statistics.score(episodes).model_copy(update={"at_k": at_k(episodes)})

    model = {
        "weights": None,
        "overall": score([each for own in sets.values() for each in own]),
        "by_taskset": {name: score(own) for name, own in sets.items()},
    }
    return Scores(success_rule="", sampling=None, models={"base": model}, change=None, serving=None, resumed=False)


def page(shown):
    macro = '{% from "reports/sampling.html" import at_k %}{{ at_k(scores) }}'
    return render._templates().from_string(macro).render(scores=shown)


def test_the_terminal_has_each_figure_under_its_name():
    blank, names, figures = (re.split(r"\s{2,}", line.strip()) for line in describe_at_k(scores(aime=4)))
    assert (blank, names) == ([""], [f"{name}@4 [95% interval]" for name in ("avg", "pass", "maj")])
    assert figures == ["base", "12.5% [0.7%, 73.6%]", "50.0% [9.5%, 90.5%]", "0.0% [0.0%, 65.8%]"]


def test_one_sample_a_task_adds_nothing_to_the_share_solved():
    assert (describe_at_k(scores(math=1)), page(scores(math=1)).strip()) == ([], "")


def test_the_report_has_a_table_for_each_k_and_escapes_its_labels():
    html = page(scores(**{"<aime>": 4, "amc": 2, "math": 1}))
    assert re.findall(r"<th>(pass@\d|base.*?)</th>", html) == ["pass@4", "base: &lt;aime&gt;", "pass@2", "base: amc"]
    assert "50.0% [9.5%, 90.5%]" in html
