import csv
import io
import json
import os

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import DATA
from tests.support.plans import held_out, plan_for, tasksets
from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.tables import read_rows
from trinity_ops.benchmarks import alfworld
from trinity_ops.benchmarks.repeats import copies_by_task
from trinity_ops.config.site import Site
from trinity_ops.verifiers.score import score_file

ROWS = [{"question": 'Half of 1,000; "roughly"?', "answer": "500"}, {"question": "Two\nlines: 1 + 2?", "answer": "3"}]
CSV = 'question,answer\n"Half of 1,000; ""roughly""?",500\n"Two\nlines: 1 + 2?",3\n'


def training(path, benchmark="gsm8k"):
    return list(tasksets(plan_for(benchmark, taskset_path=str(path))).training())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("a.JSON", json.dumps(ROWS, indent=1)),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        (
            "a.json",
            json.dumps({"version": 1, "data": [{"Problem": r["question"], "Answer": int(r["answer"])} for r in ROWS]}),
        ),
        ("a.csv", CSV),
        (
            "a.csv",
            'My tasks, v2\n\n ANSWER ;Question;\n500;"Half of 1,000; ""roughly""?";\n;;\n3;"Two\nlines: 1 + 2?";\n',
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    assert training(tmp_path / name) == training(tmp_path) == ROWS


@pytest.mark.parametrize("layout", ["saved", "shards", "hub_clone"])
def test_folders_that_datasets_wrote(tmp_path, layout):
    splits = {"train": datasets.Dataset.from_list(ROWS), "test": datasets.Dataset.from_list(ROWS[1:])}
    if layout == "saved":
        datasets.DatasetDict(splits).save_to_disk(tmp_path)
    else:
        for split, rows in splits.items():
            rows.to_parquet(tmp_path / ("data" if layout == "hub_clone" else "") / f"{split}-00000-of-00001.parquet")
    assert training(tmp_path) == ROWS
    assert held_out(plan_for("gsm8k", taskset_path=str(tmp_path))) == {"test": ROWS[1:]}


def test_gurus_nested_columns_and_bench_pys_prepared_ones(tmp_path):
    raw = {"prompt": [{"role": "user", "content": "1 + 1?"}], "reward_model": {"ground_truth": "2"}, "pass_rate": 0.5}
    task = {"question": "1 + 1?", "ground_truth": "2"}
    for name, row in (("raw", raw), ("prepared", task)):
        datasets.Dataset.from_list([row]).to_parquet(tmp_path / f"{name}.parquet")
        assert training(tmp_path / f"{name}.parquet", "guru_math") == [task]


@pytest.mark.parametrize(
    ("benchmark", "name", "text", "message"),
    [
        ("gsm8k", "a.csv", "prompt,answer\na,1\n", "line 2 has no question. It has: prompt, answer"),
        ("gsm8k", "a.csv", "question,answer\nHalf of 1,000?,500\n", "line 2 has 3 cells, and the header has 2"),
        ("gsm8k", "a.csv", 'question,answer\n"open,1\nb,2\n', "broken quotes"),
        ("gsm8k", "a.csv", "Question,QUESTION,answer\na,b,1\n", "both 'Question' and 'QUESTION'"),
        ("gsm8k", "a.csv", "question,answer\na,1\nTotal,1\n", "row of totals"),
        ("guru_math", "a.csv", "question;answer\na;1.250\n", "'1.250' on line 2 is ambiguous"),
        ("gsm8k", "a.csv", "question,answer\n", "is empty"),
        ("gsm8k", "a.jsonl", '{"question": "a", "answer": "many"}', "line 1: the answer 'many' is not a number"),
        ("gsm8k", "a.jsonl", '{"question": "a", "answer": 1}\n{oops', "Line 2 of .* is not JSON"),
        ("gsm8k", "a.parquet", "not parquet", "Cannot read"),
        ("gsm8k", "a.xlsx", "", "must end in .jsonl"),
        ("countdown", "a.csv", "nums,target\n1 2.5,3\n", "'2.5' is not a whole number"),
        ("countdown", "a.csv", "question,answer\na,7\n", "is not like"),
        ("frozen_lake", "a.csv", "seed,size\n1,4\n", "has no p"),
        ("frozen_lake", "a.csv", "seed,size,p\n1,1,0.8\n", "size a whole number from 2"),
        ("alfworld", "a.csv", "game_file\ngone/game.tw-pddl\n", "there is no file .*/gone/game.tw-pddl"),
    ],
)
def test_a_bad_taskset_is_explained(tmp_path, benchmark, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(OpsError, match=message):
        training(tmp_path / name, benchmark)


cells = st.text(" ,;\t|\"\n'=a1\u00e9", min_size=1).filter(str.strip)


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;\t|"), st.sampled_from(["", "A title\n\n"]))
def test_any_csv_reads_back(tmp_path_factory, rows, separator, title):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("question", "answer"), *rows])
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(title + text.getvalue(), newline="")
    assert [tuple(row.values()) for _, row in read_rows(path, {"question": [], "answer": []})] == rows


def test_a_hub_that_is_out_of_reach_says_what_to_pass(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OpsError, match=r"nobody/nothing.*taskset_path and eval_taskset_path"):
        training("nobody/nothing")


@pytest.mark.parametrize("benchmark", Site().benchmark_names())
def test_no_generated_task_is_both_trained_on_and_held_out(benchmark):
    if benchmark == "alfworld":
        pytest.importorskip("alfworld")
    tasks = tasksets(plan_for(benchmark, profile="gpu" if benchmark == "frozen_lake" else "cpu"))
    everything = [*tasks.training(), *(row for rows in tasks.held_out().values() for row in rows)]
    assert len(set(map(tasks.identity, everything))) == len(everything) > 0


def test_games_are_identified_by_content_wherever_they_are(tmp_path):
    pytest.importorskip("alfworld")
    digests = set()
    for place in ("here", "there"):
        games = [
            os.path.relpath(row["game_file"], tmp_path / place) for row in alfworld.one_room_games(0, tmp_path / place)
        ]
        (tmp_path / place / "games.csv").write_text("\n".join(["game_file", *games]))
        tasks = tasksets(plan_for("alfworld", taskset_path=str(tmp_path / place / "games.csv")))
        digests.add(tasks.write(tasks.training(), tmp_path / "tasks.jsonl").sha256)
    assert len(digests) == 1


def test_the_games_are_downloaded_once_or_the_error_says_what_to_pass(tmp_path, monkeypatch):
    """The downloader is scripted, since the real one needs the internet."""
    pytest.importorskip("alfworld")
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "data"))
    real_running = alfworld.running

    def downloader(script):
        monkeypatch.setattr(alfworld, "running", lambda name, _, *more: real_running(name, ["sh", "-c", script], *more))

    downloader("echo 'ConnectionError: no route'; exit 1")
    with pytest.raises(OpsError, match=r"no route.*ALFWORLD_DATA.*taskset_path"):
        list(alfworld.published_games("train", tmp_path))
    downloader(
        'cd "$ALFWORLD_DATA"; mkdir -p logic json_2.1.1/train/t/a json_2.1.1/train/t/b; touch logic/alfred.twl2;'
        """cd json_2.1.1/train/t; echo '{}' >a/game.tw-pddl; echo '{"solvable": false}' >b/game.tw-pddl"""
    )
    first = list(alfworld.published_games("train", tmp_path))
    downloader("exit 1")
    assert (
        list(alfworld.published_games("train", tmp_path))
        == first
        == [{"game_file": str(tmp_path / "data/json_2.1.1/train/t/a/game.tw-pddl")}]
    )


def test_upstreams_prepared_alfworld_folder_is_read_and_its_games_are_mixed(tmp_path):
    pytest.importorskip("alfworld")
    games = sorted(row["game_file"] for row in alfworld.one_room_games(0, tmp_path))
    (folder := tmp_path / "prepared").mkdir()
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": ["train", "test"]}))
    for split, files in {"train": games[:14], "test": games[14:]}.items():
        (folder / f"{split}.jsonl").write_text(
            "".join(json.dumps({"game_file": f, "target": ""}) + "\n" for f in files)
        )
    trained_on = [row["game_file"] for row in training(folder, "alfworld")]
    assert trained_on != sorted(trained_on) == games[:14]
    tested_on = held_out(plan_for("alfworld", taskset_path=str(folder)))["test"]
    assert [row["game_file"] for row in tested_on] == games[14:]


def test_gurus_training_rows_are_shuffled_alike_under_any_seed_of_the_run(tmp_path):
    (path := tmp_path / "sorted.csv").write_text("question,answer\n" + "".join(f"Say {n}.,{n}\n" for n in range(8)))
    for seed in (1, 2):
        plan = plan_for("guru_math", taskset_path=str(path), eval_taskset_path=str(path), seed=seed)
        assert "".join(row["ground_truth"] for row in tasksets(plan).training()) == "34672501"
        assert "".join(row["ground_truth"] for row in held_out(plan)["test"]) == "01234567"


def test_the_lakes_have_the_published_sizes():
    plan = plan_for("frozen_lake")
    for rows in (tasksets(plan).training(), held_out(plan)["test"]):
        assert {row["size"] for row in rows} == {2, 3, 4, 5}


REPORTED = DATA / "reported"


def json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(("benchmark", "answer"), [("gsm8k", "answer"), ("guru_math", "ground_truth")])
def test_verls_layout_is_read_by_role(benchmark, answer, caplog):
    rows = training(REPORTED / "taskset_system_first", benchmark)
    assert {row["question"]: row[answer] for row in rows} == {f"What is {n} + 2?": str(n + 2) for n in range(10, 90)}
    assert caplog.text.count("system messages are left out") == 1


def test_verls_layout_for_countdown_and_as_text_in_a_csv(tmp_path):
    puzzle = {"numbers": [1, 2], "target": 3}
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"text": "Make 3."}]}]
    path = json_lines(tmp_path / "a.jsonl", [{"prompt": prompt, "reward_model": {"ground_truth": puzzle}}])
    assert training(path, "countdown") == [{"question": "Make 3.", "answer": json.dumps(puzzle)}]
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows([("prompt", "reward_model.ground_truth"), (json.dumps(prompt), "['3']")])
    assert training(tmp_path / "a.csv") == [{"question": "Make 3.", "answer": "3"}]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "Be brief.", "answer": n} for n in range(3)], "All 3 tasks .* the same: 'Be brief.'"),
        ([{"prompt": [{"role": "system", "content": "Hi"}], "answer": 1}], "one message from the user.* has: system"),
        ([{"prompt": [{"role": "user", "content": "Hi"}] * 2, "answer": 1}], "has: user, user"),
        ([{"prompt": [{"role": "user", "content": [{"type": "image"}]}], "answer": 1}], "not text"),
        ([{"question": "Solve it.", "answer": ["3", "-8"]}], "line 1: the answer .* is a list, but not of one"),
    ],
)
def test_tasks_that_would_be_misread_are_refused(tmp_path, rows, message):
    path = json_lines(tmp_path / "a.jsonl", rows)
    with pytest.raises(OpsError, match=message):
        training(path, "guru_math")
    with pytest.raises(OpsError, match=message):
        held_out(plan_for("guru_math", eval_taskset_path=str(path), eval_limit=1))


def test_a_reference_may_be_a_list_of_one():
    folder = REPORTED / "taskset_list_answer"
    rows = held_out(plan_for("guru_math", eval_taskset_path=str(folder / "test.parquet")))["test"]
    assert [row["ground_truth"] for row in rows] == [rf"\frac{{1}}{{{n}}}" for n in range(2, 8)]
    assert [row["correct"] for row in score_file(folder / "replies.jsonl", "math", None)] == [True] * 6


def test_copies_of_a_task_may_differ_in_their_numbers_and_in_nothing_else():
    rows = [{"id": n, "word": "a", "level": n % 2, "extra_info": {"index": n}} for n in range(4)]
    assert copies_by_task(rows) == [[0, 2], [1, 3]]
    assert copies_by_task([{"index": 0}, {"index": 1}]) == [[0], [1]]


def test_each_data_set_in_a_folder_is_a_held_out_set(tmp_path, caplog):
    one, other = (datasets.Dataset.from_list([row]) for row in ROWS)
    one.save_to_disk(tmp_path / "AIME 24")
    datasets.DatasetDict({"train": one, "test": other}).save_to_disk(tmp_path / "amc")
    datasets.DatasetDict({"train": other}).save_to_disk(tmp_path / "aime25")
    json_lines(tmp_path / "math/test.jsonl", ROWS)
    json_lines(tmp_path / "math/train.jsonl", ROWS[:1])
    json_lines(tmp_path / "own.jsonl", ROWS[:1])
    json_lines(tmp_path / "results/scores.jsonl", [{"solved": 1}])
    found = held_out(plan_for("gsm8k", eval_taskset_path=str(tmp_path)))
    assert found == {"aime_24": ROWS[:1], "amc": ROWS[1:], "aime25": ROWS[1:], "math": ROWS, "own": ROWS[:1]}
    assert "results is not a data set, and is skipped" in caplog.text


def test_a_saved_data_set_of_several_splits_is_several_held_out_sets(tmp_path):
    splits = {name: datasets.Dataset.from_list([row]) for name, row in zip(("aime", "amc"), ROWS, strict=True)}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    assert held_out(plan_for("gsm8k", eval_taskset_path=str(tmp_path))) == {"aime": ROWS[:1], "amc": ROWS[1:]}


@pytest.mark.parametrize(
    "text",
    [
        "kind,question,answer\nsum,1 + 1?,2\nTotal,2 + 0?,2\naverage,Of 1 and 3?,2\n",
        "question,answer\ntotal,5\nsum,3\naverage,7\n",
    ],
)
def test_a_row_that_merely_starts_with_total_is_a_task(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert len(training(tmp_path / "a.csv")) == 3


@given(st.lists(st.integers(-9999, 9999), min_size=1), st.sampled_from(["Total", "SUM:", "Average"]))
def test_a_row_that_adds_up_the_others_is_refused(tmp_path_factory, answers, label):
    total = sum(answers) / (len(answers) if label == "Average" else 1)
    rows = "".join(f"q{n},{answer}\n" for n, answer in enumerate(answers))
    (path := tmp_path_factory.getbasetemp() / "totals.csv").write_text(f'question,answer\n{rows}{label},"{total:,.2f}"')
    with pytest.raises(OpsError, match="row of totals"):
        list(read_rows(path, {"question": [], "answer": []}))
