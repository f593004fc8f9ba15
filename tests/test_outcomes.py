"""A pass is earned: every command has the same problems, and what was not examined is never green."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_up import UNUSUAL, reviews, sentences

from shift140 import InputError, audit, check, monitor

WIDTH = 128
EXACT_ONLY = "--threshold=1"  # skips the search for near copies, which is most of a small audit's time
pytestmark = pytest.mark.usefixtures("here", "hashed", "few_shuffles")


def leading(rows, share):
    return np.arange(len(rows)) < share * len(rows)


SWAPPED = {"good": "bad", "bad": "good"}
FAULTS = {
    "blank": lambda rows, share: rows.assign(text=rows["text"].mask(leading(rows, share), "")),
    "harm": lambda rows, share: rows.assign(label=rows["label"].mask(leading(rows, share), rows["label"].map(SWAPPED))),
    "new-class": lambda rows, share: rows.assign(label=rows["label"].mask(leading(rows, share), rows["label"] + "2")),
    "shift": lambda rows, share: rows.assign(text=rows["text"].mask(leading(rows, share), rows["text"].str.upper())),
    "leakage": lambda rows, share: pd.concat([rows, reviews(200, 1)[: round(share * len(rows))]], ignore_index=True),
    "flood": lambda rows, share: rows.assign(
        text=rows["text"].mask(leading(rows, share), [f"Your parcel {at} is on its way" for at in range(len(rows))])
    ),
}


@pytest.mark.parametrize(("with_validation", "names_the_kind"), [(False, True), (True, False)])
@pytest.mark.parametrize(("kind", "share"), [("blank", 0.8), ("harm", 1), ("new-class", 1), ("new-class", 0.001)])
def test_a_broken_split_fails_an_audit(call, kind, share, with_validation, names_the_kind):
    Path("set").mkdir()
    splits = {"train": reviews(200, 1), "test": FAULTS[kind](reviews(150, 2), share)}
    for name, rows in (splits | {"dev": reviews(150, 3)} if with_validation else splits).items():
        rows.to_csv(f"set/{name}.csv")
    gate = kind if names_the_kind else "problem"
    status, output, errors = call("audit", "set", "--fail-on", gate, "--quiet", EXACT_ONLY)
    assert (status, errors.partition(":")[0], "clean bill" in output) == (1, f"Failed on {kind}", False)


def test_labels_are_found_under_a_usual_name_and_their_gates_need_them(call):
    for name, rows in {"train": reviews(200, 1), "test": FAULTS["harm"](reviews(150, 2), 1)}.items():
        rows.rename(columns={"label": "Sentiment"}).to_csv(f"{name}.csv")
        rows["text"].to_csv(f"bare_{name}.csv")
    status, _, errors = call("audit", "train.csv", "test.csv", "--fail-on", "harm", EXACT_ONLY)
    assert (status, "'Sentiment' was taken for the labels" in errors) == (1, True)
    status, output, _ = call("audit", "bare_train.csv", "bare_test.csv", "--fail-on", "problem", EXACT_ONLY)
    assert (status, "Not examined for harm" in output) == (0, True)
    for gate in ("conflicts", "shortcuts"):
        assert call("audit", "bare_train.csv", "bare_test.csv", "--fail-on", gate, EXACT_ONLY)[0] == 2


def test_labels_that_allow_no_accuracy_stop_a_pass_only_if_they_were_named():
    splits = {"train": reviews(200, 1).assign(label="ok"), "test": reviews(150, 2).assign(label="ok")}
    assert (audit(splits).outcome, audit(splits, label_column="label").outcome) == ("none", "not examined")


def test_swapped_labels_in_one_slice_are_harm():
    rows = pd.concat(
        {"a": reviews(150, 1), "b": reviews(150, 2), "c": FAULTS["harm"](reviews(80, 3), 1)}, names=["shop"]
    )
    assert "of c" in audit(rows.reset_index(level=0), by="shop").problems["harm"]


@pytest.mark.parametrize("others", [["train"], ["train", "dev"]])
def test_a_split_that_could_not_be_judged_is_no_pass(call, others):
    for seed, name in enumerate([*others, "test"]):
        reviews(9 if name == "test" else 200, seed).to_csv(f"{name}.csv")
    status, output, errors = call("audit", ".", "--fail-on", "problem", "--json", EXACT_ONLY)
    data = json.loads(output)
    assert (status, data["outcome"], "not examined for" in errors) == (2, "not examined", True)
    assert ("'test'" in data["not_examined"]["shift"], data["summary"][0][:7]) == (True, "Not all")
    assert call("audit", ".", "--fail-on", "leakage", EXACT_ONLY)[0] == 0


def test_a_rare_slice_is_named_and_stops_no_pass():
    rows = pd.DataFrame({"text": sentences(403, 1), "shop": ["a", "b"] * 200 + ["tiny"] * 3})
    result = audit(rows, by="shop")
    assert (result.outcome, result._assessment().colour, "'tiny'" in repr(result)) == ("none", "yellow", True)


@settings(max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    faults=st.dictionaries(st.sampled_from(list(FAULTS)), st.sampled_from([0.02, 0.1, 0.3, 0.9]), max_size=2),
    size=st.sampled_from([9, 40, 150]),
    seed=st.integers(2, 999),
    max_rows=st.sampled_from([60, 5000]),
)
def test_an_audit_fails_whatever_a_check_fails(faults, size, seed, max_rows):
    train, test = reviews(200, 1), reviews(size, seed)
    for fault, share in faults.items():
        test = FAULTS[fault](test, min(share, 0.8) if fault == "blank" else share)
    options = {"label_column": "label", "max_rows": max_rows}
    checked, audited = check(train, test, **options), audit({"train": train, "test": test}, **options)
    assert checked.problems.keys() <= audited.problems.keys()
    assert checked.outcome == "none" or audited.outcome != "none"
    assert audited.to_dict()["pairs"][0]["p_value"] == checked.p_value


@pytest.mark.parametrize("names", [("train-*.csv", "test-*.csv"), ("C:\\data\\train-0.csv", "C:\\data\\test-0.csv")])
def test_an_argument_is_never_a_text(call, names):
    for name in names:
        pd.DataFrame({"text": sentences(30, 1)}).to_csv(name.replace("*", "0"))
    status, output, _ = call("audit", *names, "--fail-on", "problem", "--json", "--clean", "clean")
    assert (status, [part["rows"] for part in json.loads(output)["parts"]]) == (1, [30, 30])
    assert [part["name"][:4] for part in audit(list(names), threshold=1).to_dict()["parts"]] == ["trai", "test"]
    with pytest.raises(InputError, match=r"no file 'tarin\.csv'"):
        audit(["tarin.csv", names[1]])
    with pytest.raises(InputError, match="a list of files"):
        check(list(names), list(names))


@pytest.mark.parametrize(
    ("size", "outcome", "colour", "status"),
    [(30, "not examined", "yellow", 2), (150, "none", "yellow", 0), (1500, "none", "green", 0)],
)
def test_no_shift_is_green_only_if_little_could_have_been_missed(run, size, outcome, colour, status):
    sides = sentences(size, 1), sentences(size, 2)
    result = check(*sides)
    data = result.to_dict()
    assert (data["verdict"], data["outcome"], result._assessment().colour) == ("no shift found", outcome, colour)
    assert f"AUC {data['could_miss']:.2f}" in data["summary"][0]
    assert ("Nothing needs doing" in data["summary"][-1]) == (colour == "green")
    assert run(*sides, "--fail-on", "problem")[0] == status


def test_a_few_rows_pass_where_only_a_huge_shift_matters_or_both_sides_are_the_same(run):
    assert run(sentences(30, 1), sentences(30, 2), "--fail-on", "shift", "--min-effect", "0.95")[0] == 0
    assert run(sentences(30, 1), sentences(30, 1), "--fail-on", "shift")[0] == 0


def test_a_model_at_chance_cannot_pass_for_unharmed(run):
    sides = (reviews(150, seed, is_legible=False).to_dict("list") for seed in (1, 2))
    status, _, errors = run(*sides, "--label-column", "label", "--fail-on", "harm")
    assert (status, "too weak" in errors) == (2, True)


def test_texts_that_were_read_in_part_are_not_green():
    result = check(sentences(1500, 1), sentences(1500, 2), max_length=8)
    assert (result._assessment().colour, "could not read all" in result.to_dict()["summary"][0]) == ("yellow", True)


def test_a_monitor_passes_no_blank_rows(call):
    pd.DataFrame({"text": sentences(100, 1)}).to_csv("normal.csv")
    options = ["--reference", "normal.csv", "--every", "20", "--fail-on", "alarm", "--state", "state"]
    for name, texts in {"some.csv": sentences(60, 2) + [""] * 40, "all.csv": [""] * 40}.items():
        pd.DataFrame({"text": texts}).to_csv(name)
        status, _, errors = call("monitor", name, *options)
        assert (status, "Failed on blank" in errors) == (1, True)


def test_a_monitor_that_left_out_its_rows_gives_no_pass():
    def day(number, seed):
        return pd.DataFrame({"text": sentences(30, seed), "sent": f"2024-03-0{number}"})

    options = {"reference": sentences(100, 1), "time_column": "sent", "state": "state"}
    assert monitor(pd.concat([day(4, 2), day(5, 3)]), **options).outcome == "none"
    assert monitor(day(1, 4), **options).outcome == "not examined"


def test_rows_that_a_stray_quote_swallowed_earn_no_pass(call):
    pd.DataFrame({"text": sentences(200, 1)}).to_csv("train.csv")
    texts = [*sentences(150, 2), '"I paid twice', *sentences(40, 3, UNUSUAL), 'a gap of 5"']
    Path("test.csv").write_text("id,text\n" + "".join(f"{at},{text}\n" for at, text in enumerate(texts)))
    for command in ("check", "audit"):
        status, _, errors = call(command, "train.csv", "test.csv", "--fail-on", "problem", "--quiet")
        assert (status, "may have joined 21% of a file's rows" in errors) == (2, True)
