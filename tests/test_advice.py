"""The harm estimate and the advice find what is planted, and their files can be used."""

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
from shift140.advice import choice, tuning
from shift140.advice.harm import answers_of, assess
from shift140.advice.linear import held_out
from shift140.advice.rows import task_of
from shift140.flows import check as checking
from shift140.train.schedule import Schedule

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
def test_accuracy_is_guessed_estimated_or_measured_as_labels_allow(hashed, cued):
    reference, current = table(400, 1), table(400, 2, cued=cued)
    found = [harm(reference, side) for side in (current[["text"]], partly(current, 80), current)]
    assert [each["method"] for each in found] == ["label-free", "prediction-powered", "measured"]
    truth = found[2]["current_accuracy"]
    assert truth == pytest.approx(0.5 + cued / 2, abs=0.04)
    assert all(each["low"] <= truth <= each["high"] for each in found)
    assert [each["change"] for each in found] == ["lower" if cued < 0.9 else None] * 3


def test_the_guess_takes_a_second_opinion_and_says_when_it_cannot(example, monkeypatch):
    reference, current = example.source[["text", "label"]], example.target[["text"]]
    with_second = check(reference, current, label_column="label").to_dict()
    monkeypatch.setattr(checking, "SECOND_ENCODER", str(Path(__file__).parent))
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
        task = task_of(
            first["text"], first["label"], second["text"], some, lambda texts: hashing.transform(texts).toarray()
        )
        result, _ = assess(task, *answers_of(task, *held_out(task)), 999, seed=0)
        found.append((bool(result.change), result.kinds.balance <= 0.05))
    assert np.sum(found, axis=0).max() <= 4


def test_random_rows_stay_random_over_rounds_with_copies(hashed, tmp_path):
    current = pd.concat([table(350, 2), *[table(25, 3, cued=0)] * 6], ignore_index=True)
    sheet = None
    for number in range(3):
        out = tmp_path / str(number)
        advise(table(100, 1), current[["text"]], label_column="label", current_labels=sheet, out=out, to_label=160)
        rows = pd.read_csv(sheet := out / "to_label.csv")
        rows.assign(label=current["label"][rows["row"] - 1].to_numpy()).to_csv(sheet)
    random = rows.query("purpose == 'random'")["row"]
    assert (len(random), (random > 350).mean()) == (240, pytest.approx(0.3, abs=0.05))


def test_a_better_model_of_the_users_own_is_kept(hashed):
    reference, current = (
        table(150, seed, cues=cues).eval("p_1 = 0.1 + 0.8 * label") for seed, cues in enumerate([CUES, OTHER_CUES])
    )
    result = advise(reference, current, label_column="label", probability_column="p_1")
    assert (result.to_dict()["advice"]["chosen"], "doing nothing your model" in " ".join(repr(result).split())) == (
        "own",
        True,
    )
    backwards = (rows.eval("p_not_1 = 1 - p_1") for rows in (reference, current))
    assert any(
        "fit other classes" in note
        for note in check(*backwards, label_column="label", probability_column="p_not_1").warnings
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda: table(400, 2), (False, False)),
        (lambda: table(400, 2, shares=(0.8, 0.2, 0)), (True, False)),
        (
            lambda: (rows := table(400, 2)).assign(label=rows["label"] ^ (rows.index % 3 == 0).astype(int)),
            (False, True),
        ),
    ],
)
def test_the_kind_of_shift_is_named(hashed, change, expected):
    kinds = harm(table(400, 1), change())["kinds"]
    assert (kinds["balance"] <= 0.05, kinds["meaning"] <= 0.05) == expected


def test_unlike_texts_get_no_guess_and_no_verdict_on_meaning(hashed):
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
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == json.loads(
        (tmp_path / "result.json").read_bytes()
    )


def test_labels_that_were_not_drawn_at_random_are_warned_of(hashed):
    current = table(300, 2, cued=0.5)
    easy = current.assign(label=current["label"].where(current["text"].str.len() > 40))
    assert any("random sample" in note for note in check(table(300, 1), easy, label_column="label").warnings)


@pytest.mark.parametrize("names", [["p_1"], ["score"], ["P 1", "P 0"], ["yes", "no"]])
def test_the_users_own_probabilities_are_judged(hashed, names):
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
    own_view = 2 * unchanged["current_accuracy"] - unchanged["second_opinion"]
    assert own_view == pytest.approx(before, abs=0.05)  # its confidence never varies
    assert unchanged["second_opinion"] < (before + after) / 2


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_a_hugging_face_classifier_is_judged_as_its_pipeline_would(hashed, tiny, tmp_path, architecture):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(
        tiny[architecture], id2label={0: "1", 1: "0"}, initializer_range=1.0
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny[architecture]).save_pretrained(tmp_path)
    current = table(60, 2)
    answers = transformers.pipeline("text-classification", str(tmp_path))([*current["text"]])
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
    ],
)
def test_bad_labels_name_their_cause(hashed, options, message):
    with pytest.raises(InputError, match=message):
        check(table(30, 1), table(30, 2), text_column="text", **options)


def test_without_a_shift_nothing_is_recommended(hashed):
    result = advise(table(300, 1), table(150, 2), label_column="label")
    assert result.to_dict()["advice"]["chosen"] == "reference"
    assert "cannot tell" in result.recommendation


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
    assert data["advice"]["chosen"] in ("both", "current")
    again = pd.read_csv("second/to_label.csv")
    assert (again["label"].count(), again["row"].is_unique, "text" in again) == (120, True, False)

    fresh = table(200, 3, cues=OTHER_CUES)
    pd.concat([pd.DataFrame({"text": [" "], "label": 0}), fresh]).to_csv("c.csv", index=False)
    assert call("predict second c.csv --out labels.csv")[0] == 0
    labels = pd.read_csv("labels.csv")["label"]
    assert np.isnan(labels[0])
    assert labels[1:].tolist() == load_model("second").predict(fresh["text"]).tolist()
    assert (
        load_model("first").score(fresh["text"], fresh["label"])
        < 0.65
        < 0.85
        < np.mean(labels[1:].to_numpy() == fresh["label"])
    )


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


def test_weights_favour_the_rows_that_look_current(hashed, tmp_path):
    reference = pd.concat([table(100, 1, filler=FILLER[:40]), table(100, 2, filler=FILLER[40:])])
    advise(reference, table(200, 3, filler=FILLER[:40]), label_column="label", out=tmp_path)
    weights = pd.read_csv(tmp_path / "weights.csv")["weight"]
    assert weights[:100].mean() > 3 * weights[100:].mean()


@pytest.mark.parametrize("chosen", ["ft", "ft_lp", "lp_ft"])
def test_a_fine_tuned_model_learns_and_loads_whole(tiny, tmp_path, monkeypatch, capsys, chosen):
    compare = choice.compare_remedies
    monkeypatch.setattr(tuning, "SCHEDULE", Schedule(3e-3, epochs=8, batch_size=16, decay=True))
    monkeypatch.setattr(choice, "compare_remedies", lambda *given: (compare(*given)[0], chosen))
    reference, current, fresh = (
        table(count, seed, cued=1, shares=[1 / 3] * 3) for seed, count in enumerate([150, 60, 60])
    )
    result = advise(reference, current, label_column="label", model=tiny["bert"], fine_tune=True, out=tmp_path / "out")
    assert "will take about" in capsys.readouterr().err
    loaded = load_model(tmp_path / "out")
    np.testing.assert_allclose(
        loaded.predict_proba(fresh["text"]), result.model.predict_proba(fresh["text"]), atol=1e-5
    )
    assert loaded.score(fresh["text"], fresh["label"]) > 0.9


def test_the_model_is_a_scikit_learn_classifier(hashed):
    rows = table(150, 1, cued=1)
    model = advise(rows, table(30, 2), label_column="label").model
    assert model.classes_.tolist() == [0, 1]
    assert not hasattr(clone(model), "classes_")
    assert cross_val_score(model, rows["text"], rows["label"], cv=3, scoring="roc_auc").min() > 0.95


def test_a_file_that_is_no_model_is_named(call):
    Path("a.txt").write_text("a text\n")
    save_file({}, "newer.safetensors", {"shift140": '{"format": 2}'})
    for model, message in [
        ("absent", "not a shift140 model"),
        ("a.txt", "not a shift140 model"),
        ("newer.safetensors", "upgrade"),
    ]:
        status, _, errors = call(f"predict {model} a.txt")
        assert (status, message in errors) == (2, True)
