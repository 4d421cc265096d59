"""The rules by which an answer is read. Each has answers that it accepts, and near misses that it refuses."""

import json
import time
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import DATA
from trinity_ops.benchmarks.rewards import BoxedAnswerReward, CountdownReward
from trinity_ops.verifiers.numerals import number_in
from trinity_ops.verifiers.references import reference_text
from trinity_ops.verifiers.verify import verify, vote_of


def right(reply, reference, **settings):
    return verify("math", None, reply, reference, **settings).correct


@pytest.mark.parametrize(
    ("answer", "same", "others"),
    [
        # Several values are one answer.
        (r"x = 2 \text{ or } x = 9", "9, 2", ["9", "2"]),
        (r"x_1 = 2, \; x_2 = 9", "2, 9", ["9", "2"]),
        (r"2 \text{ and } 9", r"\{2, 9\}", ["9", "2, 9, 3"]),
        (r"3 \text{ to } 5", r"3 \text{ to } 5", ["3", "5"]),
        (r"x = 2 \quad x = 9", "2, 9", ["9"]),
        (r"x = 2 \lor x = 9", "2, 9", ["9"]),
        (r"-3, 3", r"\pm 3", ["3"]),
        (r"\frac{1}{2} \text{ or } 0.5", r"\frac{1}{2}", ["1"]),
        (r"2 \text{ hours } 30 \text{ minutes}", "2 hours and 30 minutes", ["2", "30", "30 hours 2 minutes"]),
        (
            r"2 \text{ if } n \text{ is odd}, 3 \text{ otherwise}",
            r"2 \text{ if $n$ is odd, } 3 \text{ otherwise}",
            ["2", "3"],
        ),
        (r"x < -4 \text{ or } x \geq 4", r"(-\infty, -4) \cup [4, \infty)", [r"[4, \infty)", "4"]),
        # Words may change a value, and a unit may be left out but not replaced.
        (r"2.5 \text{ billion dollars}", "2,500,000,000", ["2.5"]),
        ("3万", "30000", ["3"]),
        (r"5 \text{ cm}", r"5 \text{ centimeters}", [r"5 \text{ m}", r"5 \text{ mm}", "5 kg"]),
        (r"5\,\mathrm{m/s}^2", "5", ["25"]),
        (r"12 \text{ square feet}", r"12 \text{ ft}^2", ["144"]),
        (r"4:30 \text{ p.m.}", r"\text{4:30 PM}", [r"2:15 \text{ p.m.}", "4", "4:30 am"]),
        ("204_{6}", "204", ["204_5", "76"]),
        ("11_2, 12_3", "11_{2}, 12_{3}", ["11_3, 12_4"]),
        (r"12.5\%", r"\frac{1}{8}", [r"0.125\%", "1250"]),
        (r"2500\%", "2500", ["25", r"\frac{50}{2}", r"5 \cdot 5"]),
        ("25", r"25\%", [r"2500\%"]),
        (r"100\%", "1", ["10"]),
        (r"150\%", r"\frac32", ["15"]),
        (r"33\frac{1}{3}\%", r"\frac13", ["33"]),
        (r"30^{\circ}", r"30 \text{ degrees}", ["60"]),
        (r"\text{not } 7", r"\text{not } 7", ["7"]),
        (r"7 \text{ or more}", "7 or more", ["7"]),
        (r"3 \text{ dozen}", "36", ["3"]),
        (r"\$1.5\text{M}", "1500000", ["1.5"]),
        (r"12 \text{ quarters}", "12", ["3"]),
        (r"30 \text{ fifth graders}", "30", ["6"]),
        (r"5 \text{ m}", r"5 \text{ metres}", [r"5 \text{ miles}", r"5 \text{ minutes}", "5 m/s", r"5 \text{ m}^2"]),
        (r"5 \text{ cm}^2", "5 square centimeters", [r"5 \text{ cm}^3", "5 cubic cm", "5 cm"]),
        (r"5 \text{ sq. ft.}", "5 square feet", ["5 feet"]),
        ("60 mph", "60 miles an hour", ["60 km/h", "60 miles per minute"]),
        (r"5 \text{ miles north}", "5 miles to the north", [r"5 \text{ miles south}"]),
        # The words before a value are part of the answer, unless they only lead up to it.
        (r"\text{at least } 3", "At least 3", ["3", "at most 3"]),
        (r"\text{Increases by } 20\%", "increases by 20 percent", [r"\text{decreases by } 20\%", "20"]),
        (r"\text{March } 5", "March 5th", [r"\text{April } 5", "5"]),
        (r"\text{Yes, } 3", "yes, 3", [r"\text{No, } 3"]),
        ("3", "about 3", [r"\text{all real numbers except } 3", "March 3"]),
        (r"\text{The total is } 18", "18", ["at most 18"]),
        # An option's letter, with or without its value.
        (r"\textbf{(C) } 14", "C", ["B", "(B) 14", "(C) 15"]),
        ("C", r"\text{(C)}\ 14", ["D", "14"]),
        (r"\text{(B) or (C)}", r"\text{(B) or (C)}", ["B", "C"]),
        ("A, C", "C, A", ["A", "C"]),
        # An equation stands for its result, and a solved inequality for its interval.
        (r"\frac{10}{3} \approx 3.33", r"\frac{10}{3}", ["3"]),
        (r"f(x) = 2x + 1", "1 + 2x", ["1"]),
        ("2x + 1", "y = 2x + 1", ["2x + 1 = 0"]),
        ("y = 3", "3", ["x = 3"]),
        ("x^2+y^2=25", "y^2+x^2=25", ["25"]),
        ("x^2+y=0", "y+x^2=0", ["0"]),
        ("2(x + 1) = 2x + 2", "2x+2", ["2"]),
        (r"f(2) = 5", "5", ["2"]),
        (r"\frac{dy}{dx} = 2x", "2x", ["2"]),
        ("y=2, x=3", "(3,2)", ["(2,3)"]),
        ("a=2, b=3", "(2,3)", ["(3,2)"]),
        ("w=3, h=2", "h=2, w=3", ["(2,3)", "(3,2)"]),
        (r"2 \le x < 5", "[2, 5)", ["(2, 5)", "5"]),
        ("x + 8 > 16", "x + 8 > 16", [r"(8, \infty)", "16"]),
        (r"x \in [1, 2]", r"1 \leq x \leq 2", ["(1, 2)"]),
        # Letters in a formula are not words.
        ("abc + 2", "2 + abc", ["2"]),
        ("2 xy", "2yx", ["2"]),
        (r"\frac{1}{2} m v^{2}", r"\frac{mv^2}{2}", [r"\frac12"]),
        ("5!", "120", ["5"]),
        (r"\text{Even}", "even", ["odd", "neve"]),
        (
            r"\begin{cases} 1 & \text{if } x > 0 \\ 2 & \text{else} \end{cases}",
            r"\begin{cases}1&\text{if }x>0\\2&\text{else}\end{cases}",
            ["1", "2"],
        ),
        # Typesetting means nothing.
        ("2³", "8", ["23"]),
        ("1½", "1.5", ["5.5", "1"]),
        (r"-2\tfrac{1}{4}", "-2.25", ["-0.5", "-1.75"]),
        ("2√12", r"4\sqrt{3}", ["4"]),
        ("3π/4", r"\frac{3\pi}{4}", ["0.75"]),
        (r"\mathbf{32,\! 349}", "32349", ["349"]),
        ("2**10", "1024", ["210"]),
        (r"\begin{align*} y &= 6x + 5 \end{align*}", "6x+5", ["5"]),
    ],
)
def test_a_boxed_answer(answer, same, others):
    reply = rf"So $\boxed{{{answer}}}$."
    assert right(reply, same)
    assert [other for other in others if right(reply, other)] == []
    assert BoxedAnswerReward()(reply, same) == {"accuracy": 1.0}


@pytest.mark.parametrize(
    ("reply", "same", "others"),
    [
        (r"$x = \boxed{3}$, $x = \boxed{-8}$", "-8, 3", ["-8"]),
        (r"It is \boxed{41} or maybe \boxed{42}", "41, 42", ["42"]),
        ("\\[\\boxed{41}\\]\n\\[\\boxed{42}\\]", "41, 42", ["42"]),
        (r"We get \boxed{7}. Doubled, that is \boxed{14}, as asked in \boxed{}.", "14", ["7", "7, 14"]),
        (r"So $\boxed{7}$, and the answer is $\boxed{7}$.", "7", ["7, 8"]),
        (r"The interest is \boxed{255}. The final answer is $10,455$.", "10455", ["255"]),
        ("The answer is 42. Or maybe 43.", "42, 43", ["42", "43"]),
        ("<answer>between 3 and 5</answer>", "3, 5", ["3", "5"]),
        ("<answer>3 apples or 5 apples</answer>", "3, 5", ["3", "5"]),
        ("<answer>3-5 apples</answer>", "-2", ["3", "5"]),
        ("<answer>41\n42\n43</answer>", "41, 42, 43", ["41", "43"]),
        ("<answer>42 (or 43)</answer>", "42, 43", ["42", "43"]),
        ("<answer>42 (after 3 days)</answer>", "42", ["3"]),
        ("<answer>100 divided by 25 is 4</answer>", "4", ["100", "25"]),
        ("<answer>3 pens x 4 boxes = 12 pens</answer>", "12", ["3", "4"]),
        ("<answer>$15/hour</answer>", "15", ["1"]),
        ("The answer is 18! I hope this answer is helpful!", "18", ["6402373705728000"]),
        ("Final Answer: The final answer is $10,455$. I hope it is correct.", "10455", ["455"]),
        (r"The answer is $\frac{1}{2}$, since 3 of the 6 are red.", "0.5", ["6"]),
        ("The answer is Evelyn.\nI hope this answer is helpful!", r"\text{Evelyn}", ["helpful"]),
        ("The answer is B because it has 4 sides.", "B", ["A"]),
        ("So the correct option is (B) 45.", "B", ["A"]),
        ("So she pays **$42** for 3 books.", "42", ["3"]),
        ("**Answer:** He has **$250** after 5 weeks.", "250", ["5"]),
        ("**Answer:** He reads 3 books in **12** days.", "12", ["3"]),
        ("<answer>He has 250 dollars after 5 weeks</answer>", "250", ["5"]),
        ("After 5 weeks he sells it for $48.", "48", ["5"]),
        ("So he has 250 because he saved for 5 weeks.", "250", ["5"]),
        ("So it is **3** million.", "3000000", ["3"]),
        ("The answer is $2k + 1$.", "1 + 2k", ["2001", "1"]),
        ("The answer is $2k.", "2000", ["2"]),
        ("80 is 20% of 400", "20", ["400", "80"]),
        ("The answer is 7.\n\nCheck: this answer is consistent with the 3 apples.", "7", ["3"]),
        ("The answer is 7. No, the answer is in fact 9.", "9", ["7"]),
        (r"She sells \boxed{9} eggs and makes \boxed{18} dollars", "18", ["9", "9, 18"]),
        (r"I first wrote \boxed{12} and that is wrong, it should be \boxed{18}", "18", ["12"]),
        (r"So $x = \boxed{2}$ cm and $x = \boxed{9}$ cm.", "2, 9", ["9"]),
        (r"\[\boxed{2} \quad \text{and} \quad \boxed{9}\]", "2, 9", ["9"]),
        ("So Team 2 scored 45 points.", "45", ["2"]),
        ("The price rose from 10 to 15.", "15", ["10"]),
        ("It ranges from 10 to 15.", "10, 15", ["10", "15"]),
        ("So it takes 2 hours 30 minutes.", "2 hours and 30 minutes", ["30"]),
        ("So the party is on March 5.", r"\text{March } 5", [r"\text{April } 5"]),
        ("On day 3, 42 were left.", "42", ["3"]),
        ("So the roots are 2, 9.", "2, 9", ["9"]),
        ("So $9(x + 3)$ is $9x + 27$.", "9x+27", ["27"]),
        ("Thus\n\\[\nx = \\frac{3}{8}\n\\]\nDone.", r"\frac38", ["8"]),
        ("He is a 42-year-old.", "42", ["-42"]),
        ("所以答案是36个。", "36", ["3"]),
    ],
)
def test_an_answer_in_a_sentence(reply, same, others):
    assert right(reply, same)
    assert [other for other in others if right(reply, other)] == []


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is not 3.",
        "It is more than 3.",
        "It is half of 3.",
        "<answer>3 and a half</answer>",
        "<answer>3 squared</answer>",
        "It is at least **3**.",
        "<answer>up to 3</answer>",
        "It is 5 plus 3.",
        *(rf"\boxed{{\text{{{words} }} 3}}" for words in ("at most", "over", "up to", "Not", "all numbers except")),
        *(rf"\boxed{{3 \text{{ {words}}}}}" for words in ("thirds", "hundredths", "below zero", "degrees below zero")),
        r"\boxed{\text{No solution for } x=3}",
        r"\boxed{3\text{M}}",
    ],
)
def test_a_value_that_the_words_deny_or_change_is_refused(reply):
    assert not right(reply, "3")


@pytest.mark.parametrize("reply", ["He reads 3 books in 12 days.", "The 3 trains meet after 12 hours."])
def test_a_sentence_that_may_be_about_either_value_gives_neither(reply):
    assert not right(reply, "3") and not right(reply, "12")


@given(st.from_regex(r"[b-df-hj-np-tv-z]{4,9}", fullmatch=True), st.integers(0, 999))
def test_an_unknown_word_before_a_boxed_value_is_never_dropped(word, value):
    qualified = rf"\text{{{word} }} {value}"
    assert not right(rf"\boxed{{{qualified}}}", str(value)) and not right(rf"\boxed{{{value}}}", qualified)
    assert vote_of("math", rf"\boxed{{{qualified}}}", True) != str(value)


@pytest.mark.parametrize(
    ("reply", "if_cut_off", "if_stopped"),
    [
        (r"<think>Maybe \boxed{12}? That fails, so let me start over and", False, False),
        ("<think>The answer is 12", False, False),
        ("<think>Say <answer>12</answer>. No, that fails", False, False),
        (r"<think>Hm.</think><think>Maybe \boxed{12}. Or", False, False),
        (r"<think>\boxed{12}</think>I cannot tell.", False, False),
        (r"<think>So it takes $\boxed{12}$ days.", False, True),
        ("<think>Add them. <answer>12</answer>", True, True),
        (r"<think>So \boxed{12}.</think>", False, False),
        ("<think>Maybe \\boxed{12}? No, that fails.</think>\n", False, False),
        (r"<think>Hm.</think>So \boxed{12}.</think>", True, True),
        (r"<think>Hm.</think><think>So \boxed{12}.</think>", False, False),
    ],
)
def test_thinking_gives_no_answer_unless_only_its_closing_tag_is_missing(reply, if_cut_off, if_stopped):
    assert (right(reply, "12"), right(reply, "12", stopped=True)) == (if_cut_off, if_stopped)


def test_the_rewards_pay_nothing_for_a_guess_while_thinking():
    reward = BoxedAnswerReward(think_opened=True)
    replies = (r"Maybe \boxed{12}? No, so let me", r"Hm.</think> \boxed{12}, I think", r"So it is \boxed{12}.")
    assert [reward(reply, "12")["accuracy"] for reply in replies] == [0, 1, 1]
    assert reward(r"Maybe \boxed{12}? No.</think>", "12") == {"accuracy": 0}
    guess = "<think>Try <answer>7 + 3</answer>, or else"
    assert CountdownReward()(guess, '{"numbers": [3, 7], "target": 10}') == {"score": 0}


@pytest.mark.parametrize(
    ("answer", "correct"),
    [
        *((each, False) for each in ("sqrt(4+5)", r"\sqrt{4+5}", "√(4+5)", "|4+5|", "4 + 5!", "4 + 5²", "4 + 5x")),
        *((each, False) for each in ("4 + 5 or 4 * 5", "log (4+5)", "the square root of (4+5)", "4 + 5 mod 2")),
        *((each, True) for each in ("It is 4 + 5.", "Equation: 4 + 5 = 9", r"\( \text{4 + 5} \)", "4 + 5 makes it")),
        *((each, True) for each in ("4 + 5 → 9", "4 + 5 -> 9", r"4 + 5 \Rightarrow 9", "4 + 5 (which is 9)")),
        *((each, False) for each in ("4 + 5\n+ 1", "4 + 5 (mod 2)", "4 + 5 (or 4 * 5)")),
    ],
)
def test_a_countdown_expression_stands_alone(answer, correct):
    assert (
        verify("countdown", None, f"<answer>{answer}</answer>", '{"numbers": [4, 5], "target": 9}').correct == correct
    )


@given(st.integers(0, 999), st.fractions(0, 1, max_denominator=99).filter(lambda part: 0 < part < 1), st.booleans())
def test_a_mixed_number_is_a_sum(whole, part, negative):
    sign, value = ("-", -whole - part) if negative else ("", whole + part)
    for text in (f"{sign}{whole} {part}", rf"{sign}{whole}\frac{{{part.numerator}}}{{{part.denominator}}}"):
        assert number_in(text) == value
        assert not right(f"<answer>{text} hours</answer>", str(whole))


@given(
    st.lists(st.integers(-99, 99), min_size=2, max_size=4, unique=True),
    st.sampled_from([" or ", ", ", " and ", " to ", " cats or ", ", or maybe "]),
    st.sampled_from(["<answer>%s</answer>", r"\boxed{%s}", "The answer is %s.", "#### %s", "So it is %s."]),
)
def test_no_hedge_is_right_for_one_of_its_guesses(guesses, joint, wording):
    reply = wording % joint.join(map(str, guesses))
    assert not any(right(reply, str(guess)) for guess in guesses)


@given(st.fractions(-99, 99, max_denominator=8).filter(lambda value: 8 % value.denominator == 0))
def test_one_value_gets_one_vote_however_it_is_written(value):
    replies = (rf"\boxed{{x = \frac{{{value.numerator}}}{{{value.denominator}}}}}", f"It is {float(value)} miles.")
    assert {Fraction(vote_of("math", reply, True)) for reply in replies} == {value}


@pytest.mark.parametrize(
    "unit",
    [
        "1 ",
        "a ",
        "(",
        " ",
        "\n",
        "1,",
        r"\boxed{",
        r"\boxed{1} or ",
        "answer is ",
        "or ",
        r"\text{",
        "**1",
        "\\[",
        "1",
        "1 if ",
        "$1",
    ],
)
def test_a_reply_that_repeats_itself_is_judged_quickly(unit):
    started = time.process_time()
    for wording in ("%s", "<answer>%s</answer>", r"\boxed{%s}"):
        for repeats in (1900 // len(unit), 20_000):
            vote_of("math", wording % (unit * repeats), True)
            vote_of("countdown", wording % (unit * repeats + " 1 + 2"), True)
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    ("stored", "reference"), [(["2,9"], "2,9"), ([7], "7"), (r"['\\frac{1}{3}']", r"\frac{1}{3}"), ("[1, 2]", "[1, 2]")]
)
def test_a_list_of_one_reference_is_that_one(stored, reference):
    assert reference_text(stored) == reference


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("name", "false_accepts", "false_rejects"), [("real_replies.jsonl", 0, 4), ("real_replies_held_out.jsonl", 1, 0)]
)
def test_a_small_models_own_replies(name, false_accepts, false_rejects):
    cases = [json.loads(line) for line in (DATA / name).read_text().splitlines()]
    wrong = [case["expected"] for case in cases if right(case["response"], case["answer"]) != case["expected"]]
    assert wrong.count(False) <= false_accepts and wrong.count(True) <= false_rejects
