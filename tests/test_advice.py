"""The harm estimate and the advice find what is planted, and their files can be used."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import save_file
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import cross_val_score

from shift140 import InputError, advise, check, load_model, shift_test
from shift140.advice import budget, encoders, tuning
from shift140.advice.harm import assess_harm, calibrated_predictions, evaluate_probe
from shift140.advice.label_free import atc_estimate, fit_inverse_temperature
from shift140.advice.rows import make_task
from shift140.encode.readout import DEFAULT_MODEL
from shift140.flows import check as checking
from shift140.train.probe import Schedule

pytestmark = pytest.mark.usefixtures("few_shuffles")

WIDTH = 256
WORDS = np.array(["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghijklmnopqrst"), (132, 5))])
CUES, OTHER_CUES, FILLER = WORDS[:6].reshape(3, 2), WORDS[6:12].reshape(3, 2), WORDS[12:]


def table(count, seed, *, cued=0.9, cues=CUES, shares=(0.5, 0.5, 0), filler=FILLER):
    """Texts of which the share `cued` hold two words that give their class away."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=shares)
    words = [[*rng.choice(filler, 6), *(cues[label] if rng.random() < cued else ())] for label in labels]
    return pd.DataFrame({"text": [" ".join(rng.permutation(row)) for row in words], "label": labels})


def partly(frame, count):
    return frame.assign(label=frame["label"].where(frame.index < count))


def harm(reference, current, **options):
    return check(reference, current, label_column="label", **options).to_dict()["harm"]


@pytest.fixture
def call(call, tmp_path, monkeypatch):
    """The shared fixture, given one string and run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda command: call(*command.split())


@pytest.mark.parametrize("cued", [0.9, 0.4])
def test_accuracy_is_label_free_prediction_powered_or_measured_as_labels_allow(hashed, cued):
    reference, current = table(400, 1), table(400, 2, cued=cued)
    found = [harm(reference, side) for side in (current[["text"]], partly(current, 80), current)]
    assert [each["method"] for each in found] == ["label-free", "prediction-powered", "measured"]
    truth = found[2]["current_accuracy"]
    assert truth == pytest.approx(0.5 + cued / 2, abs=0.04)
    assert all(each["low"] <= truth <= each["high"] for each in found)
    assert [each["change"] for each in found] == ["lower" if cued < 0.9 else None] * 3


def test_the_label_free_estimate_takes_a_second_opinion_and_says_when_it_cannot(example, monkeypatch):
    reference, current = example.source[["text", "label"]], example.target[["text"]]
    with_second = check(reference, current, label_column="label").to_dict()
    monkeypatch.setattr(checking, "SECOND_MODEL", str(Path(__file__).parent))
    alone = check(reference, current, label_column="label").to_dict()
    assert ["second encoder" in " ".join(data["warnings"]) for data in (with_second, alone)] == [False, True]
    assert [data["harm"]["second_opinion"] is None for data in (with_second, alone)] == [False, True]
    assert with_second["harm"]["current_accuracy"] != alone["harm"]["current_accuracy"]
    assert np.subtract(*(data["harm"]["high"] - data["harm"]["low"] for data in (alone, with_second))) > 0


def test_the_order_of_rows_and_the_names_of_classes_change_nothing(hashed):
    reference, current = (
        table(150, 1, shares=[0.4, 0.3, 0.3]),
        partly(table(150, 2, cued=0.6, shares=[0.2, 0.4, 0.4]), 60),
    )
    results = []
    for seed, names in enumerate([{0: "pos", 1: "neg", 2: "mid"}, {0: 4, 1: 0, 2: 2}]):
        first, second = (side.sample(frac=1, random_state=seed) for side in (reference, current))
        labels = {"labels": first["label"].map(names), "current_labels": second["label"].map(names)}
        data = advise(first["text"], second["text"], **labels).to_dict()
        del data["harm"]["kinds"]["classes"]
        for found in (data["harm"], data["advice"]["expected"]):
            for each in found["classes"] + found["confusions"] + found["predicted_shares"]:
                each |= dict.fromkeys(("name", "label", "predicted"))
        results.append((data["harm"], data["advice"]))
    assert results[0] == results[1]


def test_rows_that_the_probe_trained_on_do_not_flatter_it(hashed):
    noise = table(120, 1, cued=0)
    assert harm(noise, noise)["current_accuracy"] < 0.62
    reference, current = pd.concat([noise, noise]).assign(user=range(240)), noise.assign(user=range(240, 360))
    grouped = harm(reference, current, group_column="user")
    assert max(grouped["reference_accuracy"], grouped["current_accuracy"]) < 0.62


def test_without_a_shift_copies_and_a_small_reference_seldom_show_a_change():
    hashing, found = HashingVectorizer(n_features=64), []
    for seed in range(30):
        frames = [table(count, [seed, count], cued=0.5) for count in (100, 600)]
        frames = [rows.loc[rows.index.repeat(1 + 3 * rows["label"])].sample(frac=1, random_state=0) for rows in frames]
        first, second = frames
        some = [*second["label"][:300], *[None] * (len(second) - 300)]
        task = make_task(
            first["text"], first["label"], second["text"], some, lambda texts: hashing.transform(texts).toarray()
        )
        result, _ = assess_harm(evaluate_probe(task), 999, seed=0)
        found.append((bool(result.change), result.kinds.balance <= 0.05))
    assert np.sum(found, axis=0).max() <= 4


def test_random_rows_stay_random_over_rounds_with_copies(hashed, tmp_path):
    current = pd.concat([table(350, 2), *[table(25, 3, cued=0)] * 6], ignore_index=True)
    sheet = None
    for number in range(3):
        out = tmp_path / str(number)
        advise(table(100, 1), current[["text"]], label_column="label", current_labels=sheet, out=out, to_label=160)
        sheet = out / "to_label.csv"
        rows = pd.read_csv(sheet)
        rows.assign(label=current["label"][rows["row"] - 1].to_numpy()).to_csv(sheet)
    random = rows.query("purpose == 'random'")["row"]
    assert (len(random), (random > 350).mean()) == (240, pytest.approx(0.3, abs=0.05))


def test_a_better_model_of_the_users_own_is_kept(hashed):
    reference, current = (
        table(150, seed, cues=cues).eval("p_1 = 0.1 + 0.8 * label") for seed, cues in enumerate([CUES, OTHER_CUES])
    )
    result = advise(reference, current, label_column="label", probability_column="p_1")
    assert result.to_dict()["advice"]["chosen"] == "own"
    assert "doing nothing your model" in " ".join(repr(result).split())
    backwards = (rows.eval("p_not_1 = 1 - p_1") for rows in (reference, current))
    warnings = check(*backwards, label_column="label", probability_column="p_not_1").warnings
    assert any("fit other classes" in note for note in warnings)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda: table(400, 2), (False, False)),
        (lambda: table(400, 2, shares=(0.8, 0.2, 0)), (True, False)),
        (
            lambda: table(400, 2).assign(label=lambda rows: rows["label"] ^ (rows.index % 3 == 0).astype(int)),
            (False, True),
        ),
    ],
)
def test_label_shift_and_concept_shift_are_told_apart(hashed, change, expected):
    kinds = harm(table(400, 1), change())["kinds"]
    assert (kinds["balance"] <= 0.05, kinds["meaning"] <= 0.05) == expected


def test_unlike_texts_get_no_estimate_and_no_test_of_concept_shift(hashed):
    reference, current = table(200, 1, filler=FILLER[:30]), table(200, 2, cues=OTHER_CUES, filler=FILLER[30:])
    declined = harm(reference, current[["text"]])
    assert (declined["current_accuracy"], "overlap too little" in declined["reason"]) == (None, True)
    assert harm(reference, current)["kinds"]["meaning"] is None


@pytest.mark.parametrize(
    ("reference", "current", "said"),
    [
        (partly(table(60, 1), 8), table(60, 2), "label at least 20"),
        (table(60, 1).assign(label=None), table(60, 2), "has 0 distinct labelled"),
        (table(60, 1).assign(label="spam"), table(60, 2), "only the class 'spam'"),
        (table(60, 1).assign(label=range(60)), table(60, 2), "name a column of classes"),
        (table(60, 1), table(60, 2).replace({0: "no", 1: "yes"}), "share no class"),
        (table(60, 1), table(60, 2, shares=(0.4, 0.4, 0.2)), "reference lacks: '2'"),
        (table(60, 1), table(60, 2, shares=(1, 0, 0)), "Every labelled current row has the class '0'"),
        (table(60, 1), partly(table(60, 2), 3), "too few to use"),
        (table(60, 1), table(1, 2), "measured on 1 "),
        (table(60, 1), table(5, 2)[["text"]], "needs 20 distinct current"),
        (partly(table(90, 1), 60), table(60, 2), "Reference rows with no label: 30"),
        (table(60, 1), table(60, 1), "give others"),
        (table(60, 1), partly(table(60, 2), 30).astype(object).fillna("NA"), "estimated from 30 labelled"),
        (table(60, 1), table(60, 2).rename(columns={"label": "class"}), "no labels in a column 'label'"),
    ],
)
def test_awkward_labels_are_explained_and_the_test_still_runs(hashed, tmp_path, reference, current, said):
    result = advise(reference, current, label_column="label", out=tmp_path)
    assert said in " ".join([*repr(result).split(), *result.warnings])
    assert result.p_value == shift_test(reference["text"], current["text"], permutations=99).p_value
    saved = json.loads((tmp_path / "result.json").read_bytes())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == saved


def test_labels_that_were_not_drawn_at_random_are_warned_of(hashed):
    current = table(300, 2, cued=0.5)
    easy = current.assign(label=current["label"].where(current["text"].str.len() > 40))
    assert any("random sample" in note for note in check(table(300, 1), easy, label_column="label").warnings)


@pytest.mark.parametrize("names", [["p_1"], ["score"], ["P 1", "P 0"], ["yes", "no"]])
def test_the_users_own_probabilities_are_evaluated(hashed, names):
    def scored(frame, seed, accuracy):
        is_one = (frame["label"] == 1) == (np.random.default_rng(seed).random(len(frame)) < accuracy)
        chances = np.where(is_one, 0.8, 0.2)
        return frame.assign(**dict(zip(names, [chances, 1 - chances], strict=False))), np.mean(is_one == frame["label"])

    (reference, before), (current, after) = scored(table(100, 1), 1, 0.9), scored(table(100, 2), 2, 0.6)
    result = check(reference, current, label_column="label", probability_column=names)
    found = result.to_dict()["harm"]
    assert (found["reference_accuracy"], found["current_accuracy"]) == pytest.approx((before, after))
    assert any("were matched" in note for note in result.warnings) == (names[0] in ("score", "yes"))
    unchanged = harm(reference, current.drop(columns="label"), probability_column=names)
    assert (
        unchanged["low"] < after < unchanged["current_accuracy"] < before - 0.1
    )  # although its confidence never varies
    assert unchanged["second_opinion"] < (before + after) / 2


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_a_hugging_face_classifier_is_evaluated_as_its_pipeline_would(hashed, tiny, tmp_path, architecture):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(
        tiny[architecture], id2label={0: "1", 1: "0"}, initializer_range=1.0
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny[architecture]).save_pretrained(tmp_path)
    current = table(60, 2)
    answers = transformers.pipeline("text-classification", str(tmp_path))(list(current["text"]))
    current["label"] = [answer["label"] for answer in answers]
    assert current["label"].nunique() == 2
    assert harm(table(60, 1), current, classifier=tmp_path)["current_accuracy"] == 1
    with pytest.raises(InputError, match="no trained classification head"):
        harm(table(60, 1), current, classifier=tiny[architecture])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [0]}, "1 labels for 30 rows"),
        ({"labels": [{"class": 0}] * 30}, "row 1: the label is a record"),
        ({"labels": [0] * 30, "label_column": "label"}, "not both"),
        ({"current_labels": [0] * 30}, "needs the reference's labels"),
        ({"label_column": "class"}, "no column 'class'"),
        ({"label_column": "label", "probability_column": "text"}, "row 1: the probabilities are missing"),
        ({"label_column": "label", "prediction_column": "text"}, "names a class"),
        ({"label_column": "label", "confidence_column": "text"}, "needs prediction_column"),
        ({"label_column": "label", "prediction_column": "label", "confidence_column": "text"}, "confidence is missing"),
    ],
)
def test_bad_labels_name_their_cause(hashed, options, message):
    with pytest.raises(InputError, match=message):
        check(table(30, 1), table(30, 2), text_column="text", **options)


def test_without_a_shift_no_gain_is_claimed_and_labelling_can_stop(hashed):
    result = advise(table(400, 1), partly(table(600, 2), 400), label_column="label")
    assert "cannot tell" in result.recommendation
    assert "stop labelling" in result.recommendation


def test_a_class_that_only_the_new_labels_have_is_learned(hashed):
    current, fresh = (table(300, seed, cued=1, shares=[0.4, 0.4, 0.2]) for seed in (2, 3))
    result = advise(table(300, 1), partly(current, 60), label_column="label")
    found, new = result.to_dict()["harm"], fresh.query("label == 2")
    assert (found["classes"][0]["name"], found["classes"][0]["current_accuracy"]) == ("2", 0)
    assert found["confusions"][0]["label"] == "2"
    assert result.model.score(new["text"], new["label"]) > 0.9
    once = advise(table(100, 1), new[:30].assign(label=[2, 0] + [None] * 28), label_column="label")
    assert once.model.classes_.tolist() == [0, 1, 2]
    rare = pd.concat([table(400, 2), new[:1]])
    assert advise(table(60, 1), rare, label_column="label", max_rows=40).model.classes_.tolist() == [0, 1, 2]


def test_the_quoted_accuracy_and_the_probabilities_hold_on_fresh_rows(hashed):
    gaps, corrections = [], []
    for seed in range(6):
        current, fresh = (table(count, [seed, count], cued=0.5, cues=OTHER_CUES) for count in (300, 1000))
        result = advise(table(100, seed), partly(current, 150), label_column="label")
        truth = result.model.score(fresh["text"], fresh["label"])
        gaps.append(result.to_dict()["advice"]["expected"]["current_accuracy"] - truth)
        corrections.append(fit_inverse_temperature(result.model.predict_proba(fresh["text"]), fresh["label"]))
    assert np.mean(gaps) == pytest.approx(0, abs=0.04)
    assert np.mean(corrections) == pytest.approx(
        1, abs=0.2
    )  # the inverse temperature that would fit the fresh labels best


def test_the_better_encoder_leads_unless_one_is_named_or_missing(example, tmp_path, monkeypatch):
    def shares(**options):
        result = advise(example.source, example.target, text_column="text", label_column="label", **options)
        return {each["name"]: each["share"] for each in result.to_dict()["advice"]["encoders"]}, result

    found, result = shares(out=tmp_path)
    assert found[encoders.SECOND_MODEL] > 0.5
    texts = example.target["text"]
    assert (load_model(tmp_path).predict_proba(texts) == result.model.predict_proba(texts)).all()
    assert result.model.views_[-1].prompt == "query: "
    assert shares(model=DEFAULT_MODEL)[0] == {DEFAULT_MODEL: 1}
    monkeypatch.setattr(encoders, "SECOND_MODEL", str(tmp_path))
    found, result = shares()
    assert (found, "was not tried" in " ".join(result.warnings)) == ({DEFAULT_MODEL: 1}, True)


def test_a_small_set_gets_the_larger_encoders_unless_told_otherwise(hashed, tiny, monkeypatch):
    def count(rows, **options):
        result = advise(table(rows, 1), table(30, 2)[["text"]], label_column="label", **options)
        return len(result.to_dict()["advice"]["encoders"])

    monkeypatch.setattr(encoders, "LARGER", [tiny["bert"]])
    monkeypatch.setattr(budget, "SMALL_SET", 5000)
    assert [count(60), count(200), count(60, budget=0), count(60, model=DEFAULT_MODEL)] == [3, 2, 2, 1]


def test_the_names_of_small_classes_help_and_misleading_ones_are_ignored(hashed):
    topics = WORDS[:120].reshape(20, 6)

    def accuracy(names):
        rng = np.random.default_rng(0)
        train, test = (
            pd.DataFrame([(" ".join(rng.choice(topics[at], 2)), names[at]) for at in [*range(20)] * count])
            for count in (2, 20)
        )
        return advise(train[0], test[0][:20], labels=train[1]).model.score(test[0], test[1])

    meaningful = ["_".join(words) for words in topics]
    by_number = accuracy(range(20))
    assert accuracy(meaningful) > by_number + 0.1
    assert accuracy(meaningful[::-1]) == by_number


def test_a_budget_buys_a_larger_encoder_or_says_what_it_lacks(hashed, tiny, monkeypatch):
    monkeypatch.setattr(encoders, "LARGER", [tiny["bert"]])
    monkeypatch.setattr(tuning, "seconds_per_row", lambda *_: 1e6)
    short, long = (advise(table(60, 1), table(60, 2), label_column="label", budget=each) for each in (1e-3, 3600))
    assert [len(each.to_dict()["advice"]["encoders"]) for each in (short, long)] == [2, 3]
    assert [sum("left out; it needs a --budget" in note for note in each.warnings) for each in (short, long)] == [2, 1]
    with pytest.raises(InputError, match="number of seconds"):
        advise(table(60, 1), table(60, 2), label_column="label", budget="5m")


def test_a_weak_stand_in_is_named(hashed):
    warned = [check(table(200, 1, cued=cued), table(50, 2), label_column="label").warnings for cued in (0.9, 0.1)]
    assert [any("says little of yours" in note for note in notes) for notes in warned] == [False, True]


@pytest.mark.parametrize(
    ("answers", "confidence"),
    [
        (["no", "yes"], None),
        (["NO", " Yes"], "{:.0%}".format),
        (["no", "yes"], lambda chance: f"{chance:.2f}".replace(".", ",")),
        (["LABEL_1", "LABEL_0"], lambda chance: 100 * chance),
    ],
)
def test_logged_predictions_are_evaluated_as_probabilities_are(hashed, answers, confidence):
    def logged(rows, seed):
        rng = np.random.default_rng(seed)
        chance = rng.integers(55, 100, len(rows)) / 100
        said = np.where(rng.random(len(rows)) < chance, rows["label"], 1 - rows["label"])
        rows = rows.assign(said=np.array(answers)[said], yes=np.where(said, chance, 1 - chance))
        return rows.assign(label=rows["label"].map({0: "no", 1: "yes"}), sure=list(map(confidence or str, chance)))

    sides = logged(table(100, 1), 1), partly(logged(table(200, 2), 2), 60)
    options = {"prediction_column": "said", "confidence_column": confidence and "sure"}
    found, expected = harm(*sides, **options), harm(*sides, probability_column="yes")
    for key in ("model", "reference_accuracy", "current_accuracy", "low", "classes", "confusions"):
        assert found[key] == expected[key]
    label_free = (
        harm(sides[0], sides[1].drop(columns="label"), **each) for each in (options, {"probability_column": "yes"})
    )
    assert (abs(np.subtract(*(each["current_accuracy"] for each in label_free))) < 0.005) or not confidence


def test_a_prediction_that_is_blank_or_no_class_is_wrong(hashed):
    reference, current = (table(50, seed).eval("said = label") for seed in (1, 2))
    current["said"] = [None, "I cannot say", *current["said"][2:]]
    result = check(reference, current, label_column="label", prediction_column="said")
    assert result.to_dict()["harm"]["current_accuracy"] == 48 / 50
    assert result.to_dict()["harm"]["current_macro_f1"] > 0.97
    assert any("0 of the reference and 2 of" in note for note in result.warnings)
    assert harm(reference.assign(said=0), current.assign(said=0), prediction_column="said")["current_macro_f1"] < 0.4


@pytest.mark.parametrize("n_classes", [3, 7])
def test_predictions_without_a_confidence_are_all_equally_sure(n_classes):
    labels, rng = np.arange(700) % n_classes, np.random.default_rng(0)
    task = make_task(rng.random((700, 2)), labels, rng.random((700, 2)))
    said = np.where(rng.random(700) < 0.8, task.reference.labels, rng.integers(n_classes, size=700))
    chances = np.where(np.eye(n_classes), 0.9, 0.1 / (n_classes - 1))
    first, second = calibrated_predictions(task, chances[said], chances[said % 2])
    assert atc_estimate(first, second) == pytest.approx(first.is_right.mean())


def test_predict_can_keep_the_columns_of_its_input(hashed, call):
    advise(table(60, 1, cued=1), table(30, 2), label_column="label", out="advice")
    rows = table(5, 3, cued=1).assign(id="007", score="-1e-05", predicted="=old", **{"=tags": [["a"]] * 5})
    rows.to_json("a.jsonl", orient="records", lines=True)
    found = pd.read_csv(io.StringIO(call("predict advice a.jsonl --keep-columns")[1]), dtype={"id": str, "score": str})
    assert found.columns.tolist() == [*rows.columns[:-1], "'=tags", "new_predicted", "new_confidence"]
    assert found.iloc[0, :6].tolist() == [*rows.iloc[0, :2], "007", "-1e-05", "'=old", '["a"]']
    assert found["new_predicted"].tolist() == rows["label"].tolist()


def test_from_two_files_through_the_sheet_to_a_better_model(hashed, call):
    current = table(400, 2, cues=OTHER_CUES).assign(text=lambda rows: "=" + rows["text"])
    table(200, 1).to_csv("a.csv", index=False)
    current[["text"]].to_csv("b.csv", index=False)
    status, output, _ = call("advise a.csv b.csv --out first --to-label 120")
    assert (status, "--current-labels" in output) == (0, True)
    weights, sheet = pd.read_csv("first/weights.csv"), pd.read_csv("first/to_label.csv")
    assert (len(weights), weights["weight"].mean()) == (200, pytest.approx(1, abs=0.01))
    assert sheet["purpose"].value_counts().to_dict() == {"random": 60, "training": 60}
    assert sheet["text"].str.startswith("'=").all()

    sheet.assign(label=current["label"][sheet["row"] - 1].to_numpy()).to_csv("first/to_label.csv", index=False, sep=";")
    for command, message in [
        ("advise a.csv b.csv --out first", "may hold labels"),
        ("advise a.csv a.csv --current-labels first/to_label.csv", "no such row"),
    ]:
        status, _, errors = call(command)
        assert (status, message in errors) == (2, True)

    data = json.loads(call("advise a.csv b.csv --current-labels first/to_label.csv --out second --json --no-text")[1])
    assert (data["harm"]["labelled"], data["advice"]["scored"]) == (60, 60)
    assert (data["advice"]["chosen"], data["advice"]["progress"]["labels"]) == ("both", 120)
    assert data["advice"]["remedies"][-1]["low"] > 0.1
    again = pd.read_csv("second/to_label.csv")
    assert (again["label"].count(), again["row"].is_unique, "text" in again) == (120, True, False)

    fresh = table(200, 3, cues=OTHER_CUES)
    pd.concat([pd.DataFrame({"text": [" "], "label": 0}), fresh]).to_csv("c.csv", index=False)
    assert call("predict second c.csv --out labels.csv")[0] == 0
    labels = pd.read_csv("labels.csv")["label"]
    assert np.isnan(labels[0])
    assert labels[1:].tolist() == load_model("second").predict(fresh["text"]).tolist()
    before = load_model("first").score(fresh["text"], fresh["label"])
    assert np.mean(labels[1:].to_numpy() == fresh["label"]) > max(0.85, before + 0.05)


def test_rows_picked_for_training_do_not_bias_the_accuracy(hashed, tmp_path):
    reference, current = table(300, 1), table(500, 2, cued=0.7)
    advise(reference, current[["text"]], label_column="label", out=tmp_path, to_label=200)
    sheet = pd.read_csv(tmp_path / "to_label.csv")
    sheet["label"] = current["label"][sheet["row"] - 1].to_numpy()
    found = []
    for labels in (sheet["label"], sheet["label"] ^ (sheet["purpose"] == "training").astype(int)):
        sheet.assign(label=labels).to_csv(tmp_path / "filled.csv")
        found.append(harm(reference, current[["text"]], current_labels=tmp_path / "filled.csv"))
    assert found[0] == found[1]
    assert found[0]["low"] < harm(reference, current)["current_accuracy"] < found[0]["high"]


def test_importance_weights_favour_the_rows_that_look_current(hashed, tmp_path):
    reference = pd.concat([table(100, 1, filler=FILLER[:40]), table(100, 2, filler=FILLER[40:])])
    advise(reference, table(200, 3, filler=FILLER[:40]), label_column="label", out=tmp_path)
    weights = pd.read_csv(tmp_path / "weights.csv")["weight"]
    assert weights[:100].mean() > 3 * weights[100:].mean()


def test_a_fine_tuned_model_learns_and_loads_whole(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "SCHEDULE", Schedule(3e-3, epochs=8, batch_size=16, decay=True))
    reference, current, fresh = (
        table(count, seed, cued=1, shares=[1 / 3] * 3) for seed, count in enumerate([150, 60, 60])
    )
    result = advise(reference, current, label_column="label", model=tiny["bert"], fine_tune=True, out=tmp_path / "out")
    assert "will take about" in capsys.readouterr().err
    advice = result.to_dict()["advice"]
    assert {each["name"] for each in advice["remedies"] if each["accuracy"] > 0.9} >= {"both", "ft", "ft_lp", "lp_ft"}
    assert sum(each["share"] for each in advice["encoders"] if each["fine_tuned"]) > 0.5
    loaded = load_model(tmp_path / "out")
    np.testing.assert_allclose(
        loaded.predict_proba(fresh["text"]), result.model.predict_proba(fresh["text"]), atol=1e-5
    )
    assert loaded.score(fresh["text"], fresh["label"]) > 0.9


def test_a_reference_too_small_to_hold_out_rows_still_gives_a_model(tiny):
    result = advise(table(30, 1), table(30, 2)[["text"]], label_column="label", model=tiny["bert"], fine_tune=True)
    advice = result.to_dict()["advice"]
    assert (advice["chosen"], advice["expected"]["current_accuracy"]) == ("reference", None)


def test_a_body_that_learned_noise_by_heart_is_not_flattered(tiny, monkeypatch):
    monkeypatch.setattr(tuning, "SCHEDULE", Schedule(3e-3, epochs=15, batch_size=16, decay=True))
    noise = table(200, 1, cued=0)
    result = advise(noise, partly(noise, 50), label_column="label", model=tiny["bert"], budget=3600)
    expected = result.to_dict()["advice"]["expected"]
    assert max(expected["reference_accuracy"], expected["current_accuracy"]) < 0.68


def test_the_model_is_a_scikit_learn_classifier(hashed):
    rows = table(150, 1, cued=1)
    model = advise(rows, table(30, 2), label_column="label").model
    assert model.classes_.tolist() == [0, 1]
    assert not hasattr(clone(model), "classes_")
    assert cross_val_score(model, rows["text"], rows["label"], cv=3, scoring="roc_auc").min() > 0.95


def test_a_file_that_is_no_model_is_named(call):
    Path("a.txt").write_text("a text\n")
    save_file({}, "newer.safetensors", {"shift140": '{"format": 99}'})
    for model, message in [
        ("absent", "not a shift140 model"),
        ("a.txt", "not a shift140 model"),
        ("newer.safetensors", "upgrade"),
    ]:
        status, _, errors = call(f"predict {model} a.txt")
        assert (status, message in errors) == (2, True)
