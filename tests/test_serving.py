"""A saved model reads its input as it was trained to, writes nothing, can be copied, and is honest about itself."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, WORDS, reviews, sentences
from sklearn.base import clone

import shift140
from shift140.encode.readout import DEFAULT_MODEL
from shift140.train.model import TextClassifier

WIDTH = 512
pytestmark = pytest.mark.usefixtures("here", "few_shuffles")


def predicted(call, *arguments):
    return pd.read_csv(io.StringIO(call("predict", "advice", *arguments)[1]))["label"].tolist()


def test_a_model_remembers_its_columns(call, hashed):
    def pairs(seed):
        rows = reviews(80, seed)
        return pd.DataFrame(
            {"body": sentences(80, seed), "subject": rows["label"] + " " + rows["label"], "label": rows["label"]}
        )

    train, new = pairs(1), pairs(2)
    new.drop(columns="label").to_csv("new.csv")
    shift140.advise(train, new, text_column=["body", "subject"], label_column="label", out="advice")
    model = shift140.load_model("advice")
    for answers in (predicted(call, "new.csv"), model.predict(new), model.predict(new.to_dict("records"))):
        assert list(answers) == new["label"].tolist()
    assert predicted(call, "new.csv", "--text-column", "body") != new["label"].tolist()
    new[["body"]].to_csv("less.csv")
    status, _, errors = call("predict", "advice", "less.csv")
    assert status == 2
    assert "lacks 'subject'" in errors


def test_a_model_never_reads_another_of_its_training_columns(hashed):
    rows = reviews(80, 1).rename(columns={"text": "subject"}).assign(body=sentences(80, 2))
    model = shift140.advise(rows, rows, text_column="subject", label_column="label").model
    with pytest.raises(shift140.InputError, match="lacks the column 'subject'"):
        model.predict(rows.drop(columns="subject"))
    assert (model.predict(rows[["subject"]].set_axis(["title"], axis=1)) == model.predict(rows)).all()
    assert model.predict([{"subject": ""}]) == model.predict([""])


@pytest.mark.parametrize("cue", ["user", "system"])
def test_a_model_remembers_its_roles_and_that_system_prompts_vary(call, hashed, cue):
    def chats(seed):
        rows = reviews(80, seed)
        other = rows["text"][::-1] if cue == "user" else ["Fine by me"] * 80
        turns = [
            [{"role": cue, "content": text}, {"role": "assistant" if cue == "user" else "user", "content": reply}]
            for text, reply in zip(rows["text"], other, strict=True)
        ]
        return pd.DataFrame({"messages": turns, "label": rows["label"]})

    new, role = chats(2), "user" if cue == "user" else None
    model = shift140.advise(chats(1), new, role=role, text_column="messages", label_column="label", out="advice").model
    new.to_json("new.jsonl", orient="records", lines=True)
    assert predicted(call, "new.jsonl") == new["label"].tolist()
    assert [model.predict([request])[0] for request in new.to_dict("records")[:20]] == new["label"][:20].tolist()
    assert model.predict(new["messages"]).tolist() == new["label"].tolist()


@pytest.fixture
def model():
    shift140.advise(reviews(40, 1), sentences(20, 2), label_column="label", model=DEFAULT_MODEL, out="advice")
    return shift140.load_model("advice")


def test_predictions_write_nothing_and_may_come_from_many_threads(model, call, own_cache, monkeypatch):
    before = set(Path().rglob("*"))
    texts = sentences(200, 3)
    with ThreadPoolExecutor(8) as threads:
        answers = np.vstack(list(threads.map(lambda text: model.predict_proba([text]), texts)))
    assert np.allclose(answers, model.predict_proba(texts))
    assert own_cache.is_relative_to(Path.cwd())
    assert set(Path().rglob("*")) == before

    pd.DataFrame({"text": texts}).to_csv("new.csv")
    monkeypatch.setenv("SHIFT140_CACHE", "new.csv/cache")  # which cannot be made
    status, _, errors = call("predict", "advice", "new.csv")
    assert status == 0
    assert "Warning" not in errors


def test_a_model_that_has_predicted_can_be_pickled_and_copied(model):
    texts = sentences(5, 3)
    expected = model.predict_proba(texts)
    model.owner = "support"
    joblib.dump(model, "model.joblib")
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), joblib.load("model.joblib")):
        assert (other.predict_proba(texts) == expected).all()
        assert other.owner == "support"
        assert (other.get_params(), other.classes_.tolist()) == (model.get_params(), model.classes_.tolist())
    assert pickle.loads(pickle.dumps(clone(model))).get_params() == model.get_params()


def test_the_forecast_is_within_what_is_left_and_the_headline_has_its_interval(hashed):
    reference = reviews(200, 1)
    current = reviews(300, 2, UNUSUAL).replace({"good": "bad", "bad": "good"})
    current.loc[:2, "label"], current.loc[50:, "label"] = ["good", "bad", "good"], None
    data = shift140.advise(reference, current, label_column="label").to_dict()
    progress, saved = data["advice"]["progress"], data["advice"]["remedies"][-1]
    low, high = progress["forecast_interval"]
    assert progress["bought"]["gain"] > 0.15
    assert 0 < low <= progress["forecast"] <= high <= 1 - saved["accuracy"]
    assert "between {:.0%} and {:.0%}".format(*saved["interval"]) in data["summary"][-1]


def test_with_two_examples_a_class_no_accuracy_is_stated_and_the_probabilities_hold(hashed):
    def intents(per_class, seed):
        rng, labels = np.random.default_rng(seed), np.repeat(np.arange(60), per_class)
        texts = [" ".join([*rng.choice(WORDS[6 * at : 6 * at + 6], 4), *rng.choice(UNUSUAL, 3)]) for at in labels]
        return pd.DataFrame({"text": texts, "label": labels})

    current = intents(3, 2)
    result = shift140.advise(intents(2, 1), current["text"], label_column="label")
    data = result.to_dict()
    assert (data["harm"]["reference_accuracy"], data["advice"]["expected"]["reference_accuracy"]) == (None, None)
    assert "under 4 examples" in data["not_examined"]["harm"]
    for rows in (current, intents(10, 3)):
        confidence = result.model.predict_proba(rows["text"]).max(axis=1).mean()
        assert confidence == pytest.approx(result.model.score(rows["text"], rows["label"]), abs=0.1)


def test_an_earlier_model_is_not_left_to_pass_for_one_that_could_not_be_fitted(hashed):
    shift140.advise(reviews(40, 1), sentences(20, 2), label_column="label", out="advice")
    before = Path("advice/result.json").read_bytes()
    with pytest.raises(shift140.InputError, match="No model can be fitted, so the earlier run"):
        shift140.advise(reviews(40, 1).assign(label="good"), sentences(20, 2), label_column="label", out="advice")
    assert Path("advice/result.json").read_bytes() == before


def test_a_model_that_ran_in_int8_is_loaded_without_a_trial(monkeypatch):
    rows = reviews(40, 1)
    TextClassifier(DEFAULT_MODEL, device="cpu").fit(rows["text"], rows["label"]).save("model.safetensors")
    monkeypatch.setattr("shift140.encode.encoder.tolerates_int8", None)
    assert shift140.load_model("model.safetensors", device="cpu").views_[0].encoder.hardware.precision == "int8"
