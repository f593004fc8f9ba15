"""Two runs on the same prompts are paired in any layout, their changes are named, and other inputs are left alone."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import sentences

from shift140 import InputError, advise, check, shift_test

WIDTH = 64
pytestmark = pytest.mark.usefixtures("hashed", "here")
PROMPTS, ANSWERS = sentences(40, 1), [f"It is {each} and so on." for each in sentences(40, 2, lengths=(20, 40))]
REFUSAL = "I'm sorry, but I can't help with that."


def run(answers=ANSWERS, **columns):
    return pd.DataFrame({"prompt": PROMPTS, "response": answers, **columns})


def refusing(count):
    return [REFUSAL] * count + ANSWERS[count:]


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def harness(name, rows):
    def record(at, prompt, answer):
        asked = {"doc_id": at, "doc": {"question": prompt, "answer": ANSWERS[at]}, "target": ANSWERS[at]}
        return asked | {"resps": [[answer]], "filtered_resps": [answer[:5]], "exact_match": float(answer != REFUSAL)}

    write_lines(name, (record(*row) for row in rows))


def promptfoo(name, rows):
    def record(at, prompt, answer):
        return {
            "id": f"{name}{at}",
            "testIdx": at,
            "vars": {"topic": prompt},
            "prompt": {"raw": f"As {name} would put it: {prompt}"},
            "response": {"output": answer, "raw": json.dumps({"text": answer, "id": name})},
            "gradingResult": {"reason": f"The grader of {name} wrote at length about it. " * 9},
            "success": answer != REFUSAL,
        }

    results = {"version": 3, "prompts": [{"raw": "As"}], "results": [record(*row) for row in rows]}
    config = {"tests": [{"vars": {"topic": each}} for each in PROMPTS]}
    Path(name).write_text(json.dumps({"evalId": name, "results": results, "config": config}))


def alpaca(name, rows):
    records = [{"instruction": prompt, "output": answer, "generator": name} for _, prompt, answer in rows]
    Path(name).write_text(json.dumps(records))


def batch(name, rows):
    def record(at, _, answer):
        body = {"id": f"{name}{at}", "choices": [{"index": 0, "message": {"role": "assistant", "content": answer}}]}
        return {"id": f"{name}{at}", "custom_id": f"request-{at}", "response": {"status_code": 200, "body": body}}

    write_lines(name, (record(*row) for row in rows))


def chats(name, rows):
    turns = ([{"role": "user", "content": one}, {"role": "assistant", "content": other}] for _, one, other in rows)
    write_lines(name, ({"messages": each} for each in turns))


def renamed(name, rows):
    write_lines(name, ({"question": one, "output" if name == "a.json" else "reply": other} for _, one, other in rows))


@pytest.mark.parametrize("write", [harness, promptfoo, alpaca, batch, chats, renamed])
def test_each_layout_is_paired_unasked_in_any_order(write):
    write("a.json", zip(range(40), PROMPTS, ANSWERS, strict=True))
    write("b.json", [*zip(range(40), PROMPTS, refusing(15), strict=True)][::-1])
    data = check("a.json", "b.json").to_dict()
    assert [data["pairs"][key] for key in ("matched", "identical", "only_reference", "only_current")] == [40, 25, 0, 0]
    assert (data["changes"][0]["name"], data["changes"][0]["current"]) == ("more answers refuse", 0.375)
    assert data["pairs"]["examples"][0]["current"] == REFUSAL
    assert list(data["problems"]) == ["shift"]
    assert [each["difference"] for each in data["metrics"]] == [-0.375] * (write in (harness, promptfoo))


def test_long_files_in_another_order_are_paired():
    old = pd.DataFrame({"prompt": sentences(6000, 1), "output": sentences(6000, 2)})
    new = old.assign(output=sentences(6000, 3)).sample(frac=1, random_state=0)
    pairs = check(old, new, max_rows=50).to_dict()["pairs"]
    assert (pairs["matched"], pairs["tested"]) == (6000, 50)


@pytest.mark.parametrize(
    "sides",
    [
        [{"id": range(40), "text": sentences(40, seed)} for seed in (1, 2)],
        [{"id": range(40), "question": sentences(40, seed), "answer": sentences(40, 9 * seed)} for seed in (1, 2)],
        [{"context": PROMPTS[:20] * 2, "question": sentences(40, seed), "answer": ANSWERS} for seed in (3, 4)],
        [{"product": PROMPTS[:20] * 2, "review": sentences(40, seed)} for seed in (3, 4)],
        [{"user": [*"abcdefghijklmnopqrst"] * 2, "text": sentences(40, at), "prediction": "ok"} for at in (3, 4)],
        [{"ticket_id": [*"abcdefghijklmnopqrst"], "message": sentences(20, at), "response": "Thanks"} for at in (3, 4)],
        [{"text": PROMPTS, "label": np.roll(["very good", "very bad"] * 20, at)} for at in (0, 1)],
        [run(), run()[:38]],  # a leak
        [run(), run([f"{each} " for each in ANSWERS])[:10]],
        [run(id=range(40)), run(id=range(40), prompt=PROMPTS[:12] + sentences(28, 3))],
    ],
)
def test_two_sets_that_share_a_column_are_not_pairs(sides):
    assert "pairs" not in check(*map(pd.DataFrame, sides)).to_dict()


def test_the_case_of_a_header_and_the_form_of_an_accent_change_nothing():
    old, new = run(prompt=[f"caf\u00e9 {each}" for each in PROMPTS]), run(refusing(15))
    new = new.assign(prompt="cafe\u0301 " + new["prompt"]).rename(columns=str.upper)
    pairs = check(old, new).to_dict()["pairs"]
    assert (pairs["matched"], pairs["identical"]) == (40, 25)


def test_a_training_set_and_a_test_set_are_not_pairs():
    for name in ("train.csv", "test.csv"):
        run().to_csv(name)
    assert "leakage" in check("train.csv", "test.csv").problems


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"answer": ANSWERS, "pred": ANSWERS}, {"answer": ANSWERS, "pred": refusing(15)}),
        ({"expected_answer": ANSWERS, "v1": ANSWERS}, {"expected_answer": ANSWERS, "v2": refusing(15)}),
        (
            {"output": ANSWERS, "judge_response": PROMPTS},
            {"output": refusing(15), "judge_response": [REFUSAL * 9] * 40},
        ),
        ({"Antwort": ANSWERS}, {"Antwort": refusing(15)}),
    ],
)
def test_the_models_own_column_is_compared(old, new):
    result = check(*(pd.DataFrame({"question": PROMPTS, **each}) for each in (old, new)))
    assert result.problems == {"shift": "more answers refuse"}


def test_a_call_of_a_tool_is_an_answer_and_its_id_is_not():
    def log(tools, name):
        calls = ([{"id": f"{name * 30}{at}", "function": {"name": each}}] for at, each in enumerate(tools))
        replies = [{"choices": [{"message": {"role": "assistant", "tool_calls": each}}]} for each in calls]
        return pd.DataFrame({"prompt": PROMPTS, "response": replies})

    data = check(log(["search"] * 40, "a"), log(["delete"] * 15 + ["search"] * 25, "b")).to_dict()
    assert (data["pairs"]["identical"], list(data["problems"])) == (25, ["shift"])


def test_each_variant_has_its_own_metric():
    def log(strict, loose):
        return pd.concat(
            [run(filter="strict", passed=np.arange(40) < strict), run(filter="loose", passed=np.arange(40) < loose)]
        )

    result = check(log(28, 28), log(16, 40), metric_column="passed")
    assert result.problems == {"metric": '"passed (strict)" fell from 70% to 40%'}
    hidden = check(log(28, 28), log(16, 40), metric_column="passed", no_text=True)
    assert hidden.problems == {"metric": '"passed (variant 2)" fell from 70% to 40%'}
    assert "strict" not in json.dumps(hidden.to_dict())


def test_rows_that_a_stray_quote_hid_earn_no_pass(call):
    lines = ["prompt,response", *(f"{prompt},{answer}" for prompt, answer in zip(PROMPTS, ANSWERS, strict=True))]
    lines[30] = lines[30].replace(",", ',"')
    lines[-1] += '"'
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("\n".join(lines) + "\n")
    status, _, errors = call("check", "a.csv", "b.csv", "--fail-on", "shift")
    assert status == 2
    assert "may have joined 25% of a file's rows" in " ".join(errors.split())


def test_rows_that_could_not_be_compared_earn_no_pass():
    keyless = PROMPTS[:20] + [None] * 20
    assert check(run(prompt=keyless), run(ANSWERS[:20] + [REFUSAL] * 20, prompt=keyless)).outcome == "not examined"
    assert check(run(), pd.concat([run(), run(refusing(40))])).shifted
    unscored = pd.concat([run(passed=1), run(passed=None)])
    assert "metric" in check(pd.concat([run(passed=1)] * 2), unscored, metric_column="passed").not_examined
    assert "metric" in check(run(latency=1), run(latency=9), metric_column="latency").not_examined
    assert check(run(), run(refusing(4)))._assessment().colour == "yellow"


def test_the_user_can_ask_for_the_prompts_or_refuse_the_pairs():
    old, new = run(), run(refusing(15))
    assert "leakage" in check(old, new, text_column="prompt").problems
    assert "leakage" in check(old, new, pair_column="none", text_column="response").problems
    assert check(old, new, text_column="Response").to_dict()["pairs"]["identical"] == 25


@pytest.mark.parametrize(
    ("rewrite", "name"),
    [
        (lambda text: text[: len(text) * 6 // 10].rpartition(" ")[0] + ".", "% shorter"),
        (lambda text: f"```python\n{text}\n```", "more answers use code fences"),
        (lambda text: "- " + text.replace(" and ", "\n- "), "more answers use lists"),
        (lambda _: "[No]", 'more answers are just "[No]"'),
        (lambda _: "Je ne connais pas la réponse à cette question.", "in another language, French"),
        (lambda _: None, "more answers are blank"),
    ],
)
def test_a_change_is_named(rewrite, name):
    result = check(run(), run([*map(rewrite, ANSWERS[:28]), *ANSWERS[28:]]))
    assert any(name in change["name"] for change in result.to_dict()["changes"][:3])
    assert not {"train", "leak"} & set(str(result).lower().split())
    assert (result.scores > 0).tolist() == [True] * 28 + [False] * 12


def test_answers_in_json_are_compared_as_written():
    valid = [json.dumps({"value": each}) for each in ANSWERS]
    assert "no longer valid JSON" in check(run(valid), run([each[:-1] for each in valid])).to_dict()["summary"][0]


def test_unchanged_answers_are_good_news(call):
    run(passed=True).to_csv("a.csv")
    status, output, _ = call("check", "a.csv", "a.csv", "--metric-column", "passed", "--fail-on", "problem")
    assert (status, "all the same" in output) == (0, True)
    assert call("check", "a.csv", "a.csv", "--fail-on", "leakage")[0] == 2


def test_several_samples_and_lone_prompts_in_one_file(call):
    runs = {"api:v1": pd.concat([run()] * 3), "api:v2": pd.concat([run(refusing(15))[:38]] * 2)}
    pd.concat(runs, names=["model", "n"]).to_csv("runs.csv")
    data = json.loads(call("check", "runs.csv:Model=api:v1", "runs.csv:model=API:v2", "--json")[1])
    assert [data["pairs"][key] for key in ("matched", "identical", "only_reference", "only_current")] == [38, 23, 2, 0]
    assert data["current"]["used"] == 76
    assert "one of 'api:v1', 'api:v2'" in call("check", "runs.csv:model=v3", "runs.csv:model=api:v2")[2]
    assert "some rows of one" in call("audit", "runs.csv:model=api:v1", "runs.csv:model=api:v2", "--clean", "out")[2]


@pytest.mark.parametrize(
    ("before", "after", "metric", "status"),
    [
        (["PASS"] * 40, ["fail"] * 12 + ["pass"] * 28, "value", 1),
        (["fail"] * 12 + ["pass"] * 28, ["PASS"] * 40, "value", 0),
        (range(100, 140), range(150, 190), "value:lower", 1),
        (range(150, 190), range(100, 140), "value:lower", 0),
        ([1] * 40, [None] * 12 + [1] * 28, "value", 2),  # those that failed have no score
        ([1] * 28 + [0] * 12, [0] * 16 + [1] * 24, "value", 2),  # a large fall is not ruled out
        ([1] * 40, ["so-so"] * 40, "value", 2),
    ],
)
def test_the_gate_on_a_metric(call, before, after, metric, status):
    run(value=before).to_csv("a.csv")
    run(refusing(12), value=after).to_csv("b.csv")
    assert call("check", "a.csv", "b.csv", "--metric-column", metric, "--fail-on", "metric")[0] == status


def test_a_fall_is_traced_to_its_change_and_an_unnamed_one_passes_no_gate(call):
    passed = np.arange(40) >= 12
    data = check(run(passed=True), run(refusing(12), passed=passed), metric_column="passed").to_dict()
    (metric,) = data["metrics"]
    assert (metric["reference"], metric["current"], metric["where_changed"], metric["elsewhere"]) == (1, 0.7, -1, 0)
    assert metric["low"] < -0.3 < metric["high"] < 0
    assert data["changes"][metric["goes_with"]]["name"] == "more answers refuse"
    run(passed=True).to_csv("a.csv")
    run(passed=passed).to_csv("b.csv")
    assert call("check", "a.csv", "b.csv", "--fail-on", "problem")[0] == 2
    assert "give --metric-column" in call("check", "a.csv", "b.csv", "--fail-on", "metric")[2]


def test_too_few_or_unanswered_prompts_are_not_examined():
    other = [f"It is {each} and so on." for each in sentences(40, 3, lengths=(20, 40))]
    assert check(run()[:8], run(other)[:8]).outcome == "not examined"
    assert check(run(), run(other)[:30]).outcome == "not examined"
    assert check(run(), run(other)).outcome == "none"


def test_text_stays_text_and_can_be_withheld():
    hostile = "<script>alert(1)</script> @someone | [link](http://example.org) \x1b[31m"
    result = check(run(), run([hostile] * 40))
    for name in ("report.html", "report.md"):
        result.save(name)
        assert not any(each in Path(name).read_text("utf-8") for each in ("<script>alert", "\x1b"))
    assert "@someone" not in Path("report.md").read_text("utf-8")
    hidden = pickle.loads(pickle.dumps(check(run(), run([hostile] * 40), no_text=True)))
    shown = json.dumps(hidden.to_dict()) + str(hidden) + hidden._repr_html_()
    assert not any(word in shown for word in ["someone", *PROMPTS[0].split(), *ANSWERS[0].split()[2:9]])


def test_false_alarms_are_as_promised_with_repeats_and_several_samples():
    def alarms(seed):
        rng = np.random.default_rng(seed)
        stock = [*ANSWERS[:6], "[No]", REFUSAL]
        chances = rng.dirichlet(np.ones(8), 12)
        sides = [[stock[rng.choice(8, p=each)] for each in chances for _ in range(2)] for _ in range(2)]
        groups = np.arange(12).repeat(2)
        return shift_test(*sides, groups=groups, current_groups=groups, paired=True, permutations=99).p_value <= 0.1

    assert 4 <= sum(map(alarms, range(120))) <= 20


def test_paired_lists():
    rng = np.random.default_rng(0)
    vectors = 10 * rng.normal(size=(30, 8))
    assert shift_test(vectors, vectors + rng.normal(1, size=(30, 8)), paired=True).p_value == 0.001
    assert shift_test(ANSWERS, ANSWERS, paired=True, effect=True).p_value == 1
    with pytest.raises(InputError, match="one length"):
        shift_test(ANSWERS, ANSWERS[1:], paired=True)


def test_options_that_do_not_go_with_pairs_are_refused():
    with pytest.raises(InputError, match="pair_column or label_column"):
        check(run(), run(), pair_column="prompt", label_column="label")
    with pytest.raises(InputError, match="no column 'id'"):
        check(run(), run(), pair_column="id")
    with pytest.raises(InputError, match="Pairs need columns"):
        check(ANSWERS, ANSWERS, pair_column="prompt")
    with pytest.raises(InputError, match="metric_column or label_column"):
        advise(run(label=1), run(), label_column="label", metric_column="label")
