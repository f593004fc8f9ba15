"""Without labels, the range spans every reading, no gate passes a large fall, and no collapsed model is advised."""

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, USUAL, reviews, sentences

from shift140 import advise, check, monitor
from shift140.advice import budget, encoders, stacking
from shift140.advice.rows import make_task
from shift140.encode.stored import Encoding

WIDTH = 512
pytestmark = pytest.mark.usefixtures("here", "few_shuffles")
FLOOD, BOMBING = " ".join(UNUSUAL[:6]), " ".join([UNUSUAL[0], *UNUSUAL[6:11]])  # they share one word


def tweets(count, seed, event, share=0.5):
    """Chatter, of which a share also tells of an event."""
    is_relevant = np.random.default_rng(seed).random(count) < share
    chatter = sentences(count, seed, USUAL, (5, 9))
    texts = [f"{text} {event}" if flag else text for text, flag in zip(chatter, is_relevant, strict=True)]
    return pd.DataFrame({"text": texts, "label": np.where(is_relevant, "relevant", "chatter")})


REFERENCE = tweets(400, 1, FLOOD)
CURRENT = {"unrecognised": tweets(400, 2, BOMBING), "mix": tweets(400, 2, FLOOD, share=0.05)}


def labelled(rows, count):
    return rows.assign(label=rows["label"].where(rows.index < count))


def gate(call, current):
    REFERENCE.to_csv("a.csv", index=False)
    current.to_csv("b.csv", index=False)
    return call("check", "a.csv", "b.csv", "--label-column", "label", "--fail-on", "harm")


@pytest.mark.parametrize("reading", CURRENT)
def test_the_range_spans_both_readings_and_a_few_labels_choose(hashed, reading):
    results = [check(REFERENCE, labelled(CURRENT[reading], count), label_column="label") for count in (0, 30, 400)]
    guess, with_few, measured = (result.to_dict()["harm"] for result in results)
    assert guess["low"] <= measured["current_accuracy"] <= guess["high"]
    assert guess["low"] < 0.6 < 0.9 < guess["high"]
    assert [each["name"] for each in guess["readings"]] == ["mix", "unrecognised"]
    assert (guess["reading"], with_few["reading"], measured["readings"]) == (None, reading, [])
    shares = {each["name"]: (each["reference"], each["current"]) for each in guess["predicted_shares"]}
    assert shares["relevant"] == pytest.approx((0.5, 0), abs=0.1)
    summary = " ".join(results[0].to_dict()["summary"])
    assert 'either the mix of classes has changed, or it has stopped recognising "relevant"' in summary
    assert "Label about 30 random current rows" in summary


def test_the_gate_passes_only_when_a_large_fall_is_ruled_out(call, hashed):
    assert gate(call, CURRENT["unrecognised"][["text"]])[0] != 0
    status, _, errors = gate(call, CURRENT["mix"][["text"]])
    assert (status, "may have fallen by as much as" in errors) == (2, True)
    assert gate(call, labelled(CURRENT["unrecognised"], 30))[0] == 1
    assert gate(call, labelled(CURRENT["mix"], 100))[0] == 0
    assert gate(call, tweets(400, 3, FLOOD)[["text"]])[0] == 0


def test_many_classes_whose_shares_move_by_chance_give_one_reading():
    rng = np.random.default_rng(0)
    centres, labels = 3 * rng.normal(size=(60, 32)), rng.integers(60, size=(2, 900))
    reference, current = centres[labels] + rng.normal(size=(2, 900, 32))
    harm = check(reference, current, labels=labels[0]).to_dict()["harm"]
    assert (harm["readings"], harm["low"] > 0.95) == ([], True)


def test_rows_of_a_new_class_are_a_reading_of_their_own():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(4, 16))
    labels = rng.integers(3, size=600), rng.integers(4, size=600)
    reference, current = (centres[side] + rng.normal(size=(600, 16)) for side in labels)
    harm = check(reference, current, labels=labels[0]).to_dict()["harm"]
    assert {each["name"]: each["accuracy"] for each in harm["readings"]}["new-class"] == pytest.approx(0.75, abs=0.06)
    assert harm["low"] < np.mean(labels[1] < 3)


def test_more_rows_of_new_classes_never_earn_a_pass():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(12, 16))
    centres[4:] = centres[np.arange(8) % 4] + 1.5 * rng.normal(size=(8, 16))  # each is taken for an old class
    labels = rng.integers(4, size=600), rng.integers(12, size=600)
    reference, current = (centres[side] + rng.normal(size=(600, 16)) for side in labels)
    assert check(reference, current, labels=labels[0]).to_dict()["harm"]["largest_drop"] > 0.4


def logged(seed, answer):
    """Vectors, their labels, and the class that a model logged, which is `answer` of the true one."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=1000)
    vectors = rng.normal(size=(1000, 8)) + 4 * np.outer(labels, np.eye(8)[0])
    return pd.DataFrame({"embedding": list(vectors), "label": labels, "predicted": answer(labels)})


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (lambda labels: labels, "none"),
        (lambda labels: np.where(np.arange(1000) < 5, 7, labels), "none"),  # a class that the labels lack
        (lambda labels: 1 - labels, "problem"),
        (np.zeros_like, "problem"),
    ],
)
def test_a_model_that_breaks_on_unchanged_texts_is_not_passed(answer, outcome):
    reference, current = logged(1, lambda labels: labels), logged(2, answer).drop(columns="label")
    assert check(reference, current, label_column="label", prediction_column="predicted").outcome == outcome


def test_labels_that_refute_every_reading_favour_none(hashed):
    current = CURRENT["mix"].replace({"label": {"relevant": "chatter", "chatter": "relevant"}})
    harm = check(REFERENCE, labelled(current, 40), label_column="label").to_dict()["harm"]
    assert (harm["readings"], harm["reading"], harm["high"] < 0.2) == ([], None, True)


def test_the_monitor_gives_the_same_range(hashed):
    current = CURRENT["unrecognised"][["text"]]
    harm = check(REFERENCE, current, label_column="label").to_dict()["harm"]
    (window,) = monitor(current, reference=REFERENCE, label_column="label", every=400).to_dict()["windows"]
    assert [window["accuracy"][end] for end in ("low", "high")] == pytest.approx([harm["low"], harm["high"]], abs=0.02)


@pytest.mark.parametrize("reading", CURRENT)
def test_a_model_is_adapted_only_where_more_than_the_mix_has_changed(hashed, reading):
    result = advise(REFERENCE, CURRENT[reading][["text"]], label_column="label")
    assert result.to_dict()["advice"]["adapted"] == (reading == "unrecognised")
    assert result.model.score(CURRENT[reading]["text"], CURRENT[reading]["label"]) > 0.95


def test_labels_that_favour_the_plain_model_undo_the_adaptation(hashed):
    current = CURRENT["unrecognised"].assign(label="chatter")  # the new event turns out not to matter
    result = advise(REFERENCE, labelled(current, 15), label_column="label")
    assert not result.to_dict()["advice"]["adapted"]
    assert result.model.score(current["text"], current["label"]) > 0.95


def test_a_collapsed_model_is_not_recommended(hashed, monkeypatch):
    monkeypatch.setattr(stacking, "adapt", lambda *given: None)
    data = advise(REFERENCE, CURRENT["unrecognised"][["text"]], label_column="label").to_dict()
    assert (data["advice"]["chosen"], data["advice"]["collapsed"]["name"]) == (None, "relevant")
    assert data["advice"]["recommendation"].startswith("Do not use the saved model until labels explain why")
    assert data["summary"][-1].startswith("Do not use the saved model")


@pytest.mark.parametrize(
    ("is_legible", "seconds", "is_named", "is_tuned"),
    [(False, None, False, True), (True, None, False, False), (False, 0, False, False), (False, None, True, False)],
)
def test_fine_tuning_is_the_default_only_where_probes_fail(tiny, monkeypatch, is_legible, seconds, is_named, is_tuned):
    monkeypatch.setattr(encoders.Shortlist, "_open", lambda self, names: [])
    monkeypatch.setattr(budget, "_MIN_TUNING_ROWS", 50)
    encoder = Encoding(tiny["bert"]).open()
    rows = reviews(150, 1, is_legible=False)
    texts = (
        rows["text"]
        if not is_legible
        else rows["label"].map({"good": "love " * 30, "bad": "hate " * 30}) + rows["text"]
    )
    task = make_task(texts, rows["label"], texts[:30], embed=encoder.embed)
    stacker, _ = budget.train_within_budget(task, encoders.Shortlist(encoder, is_named), seconds, False, 0)
    assert bool(stacker.tuned) == is_tuned
