import json
import re
import sys
import time

import pytest

from tests.support.command import DATA, trinity_ops
from tests.support.external import lm_eval_on_made_up_data
from tests.support.scripted_server import scripted_server
from trinity_ops.base.errors import OpsError
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.config.options import Options
from trinity_ops.config.site import Site
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.external_suite import ExternalSuite
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.serve import restarts
from trinity_ops.stages.serve.endpoints import Address

WRITES_ROWS = """
import json, os, sys
assert os.listdir() == [] and os.environ["TRINITY_OPS_OUT"] == os.getcwd()
with open("results.jsonl", "w") as file:
    for n in range(int(sys.argv[1])):
        print(json.dumps({"correct": n % 2 == 0, "prompt": "Hi", "response": sys.argv[2]}), file=file)
"""


def score(out, benchmark, model="m"):
    suite = ExternalSuite(benchmark, out)
    return evaluate([suite], Target(Address("http://127.0.0.1:9/v1", model)), {})[benchmark.name].last


def program(source, *arguments, **settings):
    return ExternalBenchmark(name="theirs", command=[sys.executable, "-c", source, *arguments], **settings)


def test_a_command_gets_its_values_as_text_and_a_fresh_folder_each_time(tmp_path):
    for _ in range(2):
        found = score(tmp_path, program(WRITES_ROWS, "{items}", "{model} {base_url}", items=4), "$(id) {out}")
    assert (found.episodes, found.solved.value) == (4, 0.5)
    first = json.loads((tmp_path / "model.jsonl").read_text().splitlines()[0])
    assert first["messages"][-1]["content"] == "$(id) {out} http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        (program(WRITES_ROWS, 3, "", items=4), "gave 3 of 4 results"),
        (program(WRITES_ROWS, 5, "", items=4), "gave 5 results"),
        (program("pass", items=1), "left no results.jsonl"),
        (program("raise KeyError('no judge')", items=1), "exited with status 1: KeyError: 'no judge'"),
        (program(WRITES_ROWS, 1, "", items=1, metric="f1"), "has no f1. It has: correct"),
        (ExternalBenchmark(name="theirs", command=["no-such-program"], items=1), "no-such-program"),
    ],
)
def test_a_command_that_falls_short_fails_the_stage(tmp_path, benchmark, message):
    with pytest.raises(OpsError, match=message):
        score(tmp_path, benchmark)


def writes(rows_by_file, items):
    source = "import json, sys\nfor name, rows in json.load(open(sys.argv[1])).items():\n"
    source += "    open(name, 'w').writelines(json.dumps({'correct': row}) + '\\n' for row in rows)"
    return program(source, str(rows_by_file), items=items, results="*.jsonl")


def test_a_second_try_is_scored_on_its_own_rows(tmp_path):
    (rows := tmp_path / "rows.json").write_text(json.dumps({"results.jsonl": [1] * 7}))
    with pytest.raises(OpsError, match="gave 7 of 10"):
        score(tmp_path / "out", writes(rows, 10))
    rows.write_text(json.dumps({"results.jsonl": [0] * 3 + [1] * 7}))
    assert score(tmp_path / "out", writes(rows, 10)).solved.value == 0.7
    assert len(list(tmp_path.glob("out/earlier_tries/*/model.jsonl"))) == 1


def test_missing_rows_are_held_against_the_smallest_set(tmp_path):
    (rows := tmp_path / "rows.json").write_text(json.dumps({"large.jsonl": [1] * 200, "small.jsonl": [1]}))
    with pytest.raises(OpsError, match="More than 0 of 4 episodes of the smallest set"):
        score(tmp_path / "out", writes(rows, 204))


def test_rows_from_while_the_server_was_down_are_not_kept(tmp_path, monkeypatch):
    def dies_during_the_first_try(base_url, name):
        if not (tmp_path / "out/outputs").exists():
            return "m"
        rows.write_text(json.dumps({"results.jsonl": [1, 1]}))
        return "m-1"

    (rows := tmp_path / "rows.json").write_text(json.dumps({"results.jsonl": [1, 0]}))
    monkeypatch.setattr(restarts, "is_ours", lambda _: True)
    monkeypatch.setattr(restarts, "current_name", dies_during_the_first_try)
    monkeypatch.setattr(restarts, "answers", lambda _, name, __: name == "m-1")
    assert score(tmp_path / "out", writes(rows, 2)).solved.value == 1


def test_the_time_limit_ends_the_command(tmp_path):
    started = time.monotonic()
    with pytest.raises(OpsError, match="past its time limit"):
        score(tmp_path, program("import time; time.sleep(60)", items=1, time_limit_hours=1e-4))
    assert time.monotonic() - started < 30


@pytest.mark.stack
@pytest.mark.slow
def test_the_real_lm_evaluation_harness_runs_by_the_shipped_recipe(tmp_path):
    def knows_small_sums(request, server):
        total = sum(map(int, re.findall(r"\d+", request["messages"][-1]["content"])))
        return f"That makes {min(total, 4)}"

    lm_eval_on_made_up_data(tmp_path / "own")
    (tmp_path / "site.yaml").write_text("benchmarks_dir: own")
    with scripted_server(knows_small_sums) as server:
        target = [f"--base-url={server.base_url}", "--model=m", "--out=out", "--site=site.yaml", "--eval-limit=6"]
        done = trinity_ops("evaluate", "lm_eval_gsm8k", *target, cwd=tmp_path)
    assert "50.0%" in done.stdout, done.stderr
    (theirs,) = tmp_path.glob("out/outputs/model/*/results_*.json")
    assert json.loads(theirs.read_text())["results"]["gsm8k"]["exact_match,flexible-extract"] == 0.5
    assert json.loads((tmp_path / "out/model.jsonl").read_text().splitlines()[0])["messages"][-2]["role"] == "user"


# AgentFlow's two scripts need hosted models. These take the same flags and write the same files.
SOLVE = """
import json, sys
given = dict(flag[2:].split("=", 1) for flag in sys.argv[1:])
assert given["llm_engine_name"] == "vllm-" + "m" and given["base_url"] and int(given["index"]) != {crashes}
with open(f"{{given['output_json_dir']}}/output_{{given['index']}}.json", "w") as file:
    json.dump({{"pid": given["index"], "query": "Who?", "step_count": 2, "direct_output": "She."}}, file)
"""
JUDGE = """
import json, pathlib, sys
given = dict(flag[2:].split("=", 1) for flag in sys.argv[1:])
folder = pathlib.Path(given["result_dir"])
verdicts = {path.stem[7:]: {"true_false": path.stem[7:] != "0"} for path in folder.glob("output_*")}
(folder / given["output_file"]).write_text(json.dumps(verdicts))
"""


def test_agentflows_recipe_counts_crashed_items_and_guards_the_name(tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(sys.executable)
    (tmp_path / "test/calculate_score_unified.py").write_text(JUDGE)
    recipe = Site().evaluation_plan("agentflow_bamboogle", Options(eval_limit=4))
    recipe.folder = str(tmp_path / "test")
    (tmp_path / "test/solve.py").write_text(SOLVE.format(crashes=-1))
    assert score(tmp_path / "out", recipe).solved.value == 0.75
    (tmp_path / "test/solve.py").write_text(SOLVE.format(crashes=2))
    with pytest.raises(OpsError, match=r"gave 3 of 4 results.*AssertionError"):
        score(tmp_path / "out", recipe)
    with pytest.raises(OpsError, match="'o1' in its name"):
        score(tmp_path / "out", recipe, model="qwen-grpo1")


def test_old_lm_eval_samples_have_a_row_for_each_filter_and_name_neither_it_nor_the_metric(tmp_path):
    (folder := tmp_path / "own").mkdir()
    (samples,) = (DATA / "reported/lm_eval_no_filter").glob("samples_*")
    (folder / samples.name).write_text(samples.read_text())
    copies = ExternalBenchmark(
        name="old", command=["sh", "-c", "cp * {out}"], folder=str(folder), results="samples_*.jsonl", items=3
    )

    def solved(chosen):
        return score(tmp_path / "out", copies.model_copy(update={"filter": chosen})).solved.value

    assert (solved(None), solved("2")) == (0, 1)
    with pytest.raises(OpsError, match=r"Unknown filter 'flexible-extract'\. Choose from: 1, 2"):
        solved("flexible-extract")
    figures = {"alias": "gsm8k", "exact_match,strict-match": 0, "exact_match,flexible-extract": 1}
    (folder / "results_2024.json").write_text(json.dumps({"results": {"gsm8k": figures}}))
    assert (solved("strict-match"), solved("flexible-extract")) == (0, 1)


def test_old_lm_eval_samples_keep_their_arguments_in_lists(tmp_path):
    row = {"doc_id": 0, "arguments": [["2 + 2?", " 4"]], "resps": [[[-0.5, True]]], "doc_hash": "0f", "acc": 1.0}
    source = "import sys; open('results.jsonl', 'w').write(sys.argv[1])"
    assert score(tmp_path, program(source, json.dumps(row), items=1)).solved.value == 1
    assert [each["content"] for each in json.loads((tmp_path / "model.jsonl").read_text())["messages"]] == [
        "2 + 2?",
        None,
    ]
