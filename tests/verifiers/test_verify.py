import json

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import DATA, trinity_ops
from trinity_ops.base.errors import OpsError
from trinity_ops.config.site import Site
from trinity_ops.verifiers.references import reference_text
from trinity_ops.verifiers.score import score_file
from trinity_ops.verifiers.verify import verify


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.lengthy
def test_answers_that_other_scorers_misjudge():
    cases = lines(DATA / "scoring_cases.jsonl")
    verifiers = {name: Site().benchmark(name).success.verifier for name in {case["benchmark"] for case in cases}}
    wrong = [
        c
        for c in cases
        if verify(verifiers[c["benchmark"]], None, c["response"], reference_text(c["answer"])).correct != c["expected"]
    ]
    assert cases and wrong == []


def test_every_gsm8k_solution_is_right_for_its_own_answer_and_only_that(shared):
    solutions = [row["answer"] for split in ("train", "test") for row in lines(shared / f"gsm8k/{split}.jsonl")]
    assert sum(verify("number", None, text, text).correct for text in solutions) == 8792
    assert not any(verify("number", None, text, "#### 123456789").correct for text in solutions)


@pytest.mark.parametrize(
    "reply",
    [
        "#### Step 1: add 3\n#### 2. Then double it\nSo she has 1,250 coins.",
        "**Answer:** $1,250.00",
        "The answer is **1250** dollars, after 3 days.",
        "The final answer is:\n\\[\n1{,}250\n\\]",
        r"\boxed{\$1,250}",
        r"\boxed{1250 \text{ coins}}",
        r"<answer>\boxed{1250}</answer>",
        r"<answer>\(\frac{2500}{2}\)</answer>",
        "<answer>1000 + 250 = 1250</answer>",
        "<answer>x = 1250</answer>",
        "<answer>1250 km</answer>",
        "<answer>1.25 thousand</answer>",
        "<answer>1250%</answer>",
        "<answer>5</answer> Wait. <answer>1250",
        "<think>#### 7</think>It costs $250 more than $1000, so $1250.",
    ],
)
def test_a_number_in_any_usual_form(reply):
    assert verify("number", None, reply, "#### 1,250").correct
    assert not any(verify("number", None, reply, other).correct for other in ("250", "-1250", "2", "1"))


@pytest.mark.parametrize(
    "reply",
    [
        "<answer>41 or 42</answer>",
        "<answer>42 or 43</answer>",
        r"\boxed{41, 42}",
        "<answer>6 * 42</answer>",
        "<answer>42x</answer>",
        "<answer>42 million</answer>",
        "<answer>42.01</answer>",
        r"The answer is $42\pi$.",
        r"The answer is 42\sqrt{2} metres",
        "Then we compute 7 + 42",
        "<answer></answer> 42",
        r"\boxed{42} No: \boxed{43}",
    ],
)
def test_containing_the_number_is_not_enough(reply):
    assert not verify("number", None, reply, "42").correct


@pytest.mark.parametrize(
    ("answer", "reference", "same"),
    [
        (r"\sqrt{12}", r"2\sqrt{3}", True),
        (r"\dfrac{\pi}{2}", r"\frac{1}{2}\pi", True),
        ("0.333333", r"\frac13", True),
        ("0.33", r"\frac13", False),
        ("1/3", r"\frac{1}{3}", True),
        ("025", "25", True),
        (r"1.6 \times 10^{-19}", "1.6e-19", True),
        (r"3.2 \times 10^{-19}", "1.6e-19", False),
        (r"(1, \frac{1}{2^{98}})", r"(1, \frac{1}{2^{99}})", False),
        (r"\frac{\sqrt{2}}{10^{30}}", r"\frac{\sqrt{3}}{10^{30}}", False),
        ("10^{60}+1", "10^{60}", False),
        (r"1-\mathrm{e}^{-1}", r"1-\frac{1}{e}", True),
        (r"2+3\mathrm{i}", r"2+3", False),
        (r"2+3\mathrm{i}", "3i+2", True),
        ("2t", "2", False),
        ("3 + 2s", "5", False),
        (r"90^\circ", "90", True),
        (r"5 \text{ cm}^2", "5", True),
        ("(x+1)^2", "x^2+2x+1", True),
        ("(2, 1)", "(1, 2)", False),
        ("[0, 1)", "(0, 1)", False),
        (r"\{2, 1\}", r"\{1, 2\}", True),
        (r"\text{Evelyn}", r"\text{Evelyn}", True),
        ("Evelyn", r"\text{Evelyn}", True),
        (r"\text{(B)}", r"\text{(C)}", False),
        (r"50\%", "0.5", True),
        (r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}", r"\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}", True),
        ("__import__('os').getpid()", "1", False),
    ],
)
def test_competition_answers(answer, reference, same):
    assert verify("math", None, rf"So \boxed{{{answer}}}.", reference).correct == same


@pytest.mark.parametrize(
    ("reply", "correct", "well_formed"),
    [
        ("<answer>(7 - 3) * 2</answer>", True, True),
        ("<answer>(7 \u2212 3) \u00d7 2 = 8</answer>", True, True),
        ("<answer>8 = 2 x [7 - 3]</answer>", True, True),
        (r"$\boxed{\left(7 - 3\right) \cdot 2}$", True, False),
        ("7 + 3 + 2 is too much, but **(7 - 3) * 2** = 8.", True, False),
        ("<answer>7 + 3 + 2 or (7 - 3) * 2</answer>", False, True),
        ("<answer>(7 - 3) * 2^1</answer>", False, True),
    ],
)
def test_countdowns_success_is_apart_from_its_format(reply, correct, well_formed):
    found = verify("countdown", "answer_tags", reply, '{"numbers": [2, 3, 7], "target": 8}')
    assert (found.correct, found.well_formed) == (correct, well_formed)


@given(
    st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["#### {:,}", "<answer>${}</answer>", "That makes {:,}."])
)
def test_numbers_are_compared_exactly(number, wording):
    assert verify("number", None, wording.format(number), str(number)).correct
    assert not verify("number", None, wording.format(number), str(number + type(number)("0.0000001"))).correct


@given(
    st.lists(
        st.sampled_from([*"0123 .,-/$=\n{}()%e", "<answer>", "</answer>", "####", "answer is ", "or ", r"\boxed{"])
    )
)
def test_any_reply_gets_a_judgement(parts):
    for verifier, answer in (("number", "987"), ("countdown", '{"numbers": [98, 7], "target": 1}')):
        assert not verify(verifier, "think_and_answer_tags", "".join(parts), answer).correct


@pytest.mark.lengthy
def test_a_stuck_verifier_is_really_ended():
    assert verify("math", None, r"\boxed{9^{9^{9^{9}}}}", "7").timed_out
    workers = [
        child for child in psutil.Process().children() if "trinity_ops.base.processes.stoppable" in child.cmdline()
    ]
    assert all(worker.cpu_percent(interval=0.2) < 20 for worker in workers)
    assert verify("math", None, r"\boxed{2^3}", "8").correct


@pytest.mark.lengthy
def test_score_gives_the_same_rows_in_order(tmp_path):
    rows = [{"id": n, "response": f"#### {n}", "answer": n - n % 2} for n in range(2000)]
    rows[5]["response"] = r"\boxed{9^{9^{9^{9}}}}"
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = trinity_ops("score", "gsm8k", tmp_path / "rows.jsonl")
    judged = [{"correct": row["id"] % 2 == 0, "well_formed": False, "timed_out": row["id"] == 5} for row in rows]
    assert list(map(json.loads, done.stdout.splitlines())) == [a | b for a, b in zip(rows, judged, strict=True)]
    assert done.stderr == "1000 of 2000 correct; 0 kept to the format; the verifier was stopped on 1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reply,answer\nx,1\n", "line 2 has no response. Its columns are: reply, answer"),
        ("response,answer\n,1\nx,\n", "line 3 has no answer"),
        ('response,answer\nx,"0,5"\n', "line 2: the answer '0,5' is not a number"),
        ("response,answer\n", "no rows"),
    ],
)
def test_score_refuses_a_bad_row_before_judging_any(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(OpsError, match=message):
        next(score_file(tmp_path / "rows.csv", "number", None))
