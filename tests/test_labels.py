"""However labels are stored, they give the accuracy of the clean files, and those that cannot be trusted say so."""

import json
from functools import cache
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from test_advice import table

from shift140 import InputError, advise, check

pytestmark = pytest.mark.usefixtures("here", "hashed", "few_shuffles")

WIDTH = 256
SIDES = [rows.assign(label=rows["label"].map({0: "neg", 1: "pos"})) for rows in (table(80, 1), table(60, 2, cued=0.7))]
REFERENCE, CURRENT = SIDES


def harm_and_warnings(reference, current, **options):
    if "labels" not in options:
        options.setdefault("label_column", "label")
    data = check(reference, current, **options).to_dict()
    return data["harm"], " ".join(data["warnings"])


@cache
def clean_outcome():
    return harm_and_warnings(REFERENCE, CURRENT)


@pytest.fixture
def clean():
    harm, warnings = clean_outcome()
    assert (harm["current_accuracy"] > 0.75, "unusable" in warnings) == (True, False)
    return harm


def with_class_label(rows, names):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=names))
    return datasets.Dataset.from_dict(
        {"text": list(rows["text"]), "label": list(map(names.index, rows["label"]))}, features
    )


def test_stored_classes_are_matched_and_shown_by_name(clean, call):
    reference, current = with_class_label(REFERENCE, ["neg", "pos"]), with_class_label(CURRENT, ["pos", "neg"])
    current.save_to_disk("saved")
    current.to_parquet("current.parquet")
    bare = CURRENT.assign(label=(CURRENT["label"] == "pos").astype(int))
    for other in (current, "saved", "current.parquet", CURRENT, bare):
        assert harm_and_warnings(reference, other)[0] == clean
    assert "'0 = neg', '1 = pos'" in harm_and_warnings(reference, bare)[1]


def test_a_model_predicts_and_scores_labels_of_the_kind_that_it_was_given():
    reference, current = with_class_label(REFERENCE, ["pos", "neg"]), with_class_label(CURRENT, ["pos", "neg"])
    for first in (reference, reference.to_pandas()):
        model = advise(first, current, label_column="label", out="advice", to_label=0).model
        accuracy = np.mean(model.predict(CURRENT["text"]) == np.array(current["label"]))
        assert (accuracy > 0.75, model.classes_.tolist(), model.names_) == (True, [0, 1], ["pos", "neg"])
        for labels in (list(current["label"]), CURRENT["label"], CURRENT["label"].str.title()):
            assert model.score(CURRENT["text"], labels) == accuracy


def test_no_warning_quotes_a_column_of_texts_that_was_given_as_labels():
    notes = [f"Zebulon {at // 2} | {'owes' if at % 2 else 'OWES'} rent" for at in range(140)]
    notes[20:] = [f"{note} {at}" for at, note in enumerate(notes[20:])]
    sides = REFERENCE.assign(label=notes[:80]), CURRENT.assign(label=notes[80:])
    advise(*sides, label_column="label", no_text=True, out="advice").save("advice/report.md")
    written = "".join(path.read_text(encoding="utf-8") for path in Path("advice").iterdir())
    assert ("name a column of classes" in written, "Zebulon" in written) == (True, False)


def test_each_shard_may_number_its_classes_in_its_own_order(clean):
    Path("shards").mkdir()
    with_class_label(CURRENT[:30], ["pos", "neg"]).to_parquet("shards/a.parquet")
    with_class_label(CURRENT[30:], ["neg", "pos"]).to_parquet("shards/b.parquet")
    assert harm_and_warnings(REFERENCE, "shards")[0] == clean


def test_embedding_keeps_the_names_of_stored_classes(call, monkeypatch):
    monkeypatch.setattr("shift140.encode.stored.LocalEngine.embed", lambda _, __, shards: [(0, np.ones((60, 4)))])
    with_class_label(CURRENT, ["pos", "neg"]).to_parquet("current.parquet")
    assert call("embed", "current.parquet", "--out", "vectors", "--keep-column", "label")[0] == 0
    assert pd.read_parquet("vectors")["label"].tolist() == CURRENT["label"].tolist()


def test_letter_case_makes_no_class(clean):
    mixed = REFERENCE.assign(label=REFERENCE["label"].mask(REFERENCE.index % 4 == 0, REFERENCE["label"].str.title()))
    harm, warnings = harm_and_warnings(mixed, CURRENT.assign(label=CURRENT["label"].str.upper()))
    assert (harm, "'Pos' is read as 'pos'" in warnings) == (clean, True)


@pytest.mark.parametrize("spelling", [("0.00", "1.00"), (False, True), ("FALSE", "TRUE")])
def test_one_and_true_are_one_class(clean, spelling):
    reference, current = (
        rows.assign(label=rows["label"].map(dict(zip(["neg", "pos"], names, strict=True))))
        for rows, names in zip(SIDES, [(0, 1), spelling], strict=True)
    )
    assert harm_and_warnings(reference, current)[0]["current_accuracy"] == clean["current_accuracy"]


def studio(text, label):
    result = {"id": "a1", "from_name": "mood", "to_name": "text", "type": "choices", "value": {"choices": [label]}}
    return {
        "id": 1,
        "data": {"text": text},
        "annotations": [{"completed_by": 3, "result": [result]}],
        "predictions": [],
    }


TOOLS = {
    "a list of one": (lambda text, label: {"text": text, "label": [label]}, "label"),
    "Argilla": (
        lambda text, label: {
            "text": text,
            "label.responses": [label] * 2,
            "label.responses.status": ["submitted"] * 2,
            "label.suggestion": "pos",
        },
        "label",
    ),
    "Argilla, by the field": (
        lambda text, label: {"text": text, "label.responses": [label], "label.responses.users": ["u1"]},
        "label.responses",
    ),
    "Argilla, nested": (
        lambda text, label: {"fields": {"text": text}, "responses": {"mood": [{"value": label, "user_id": "u1"}]}},
        "responses.mood",
    ),
    "Label Studio": (studio, "annotations"),
    "Label Studio, by the field": (studio, "annotations.result.value.choices"),
    "Prodigy": (lambda text, label: {"text": text, "accept": [label], "answer": "accept"}, "accept"),
}


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize("tool", TOOLS)
def test_an_annotation_tools_export_is_read(clean, tool, suffix):
    make, column = TOOLS[tool]
    for name, rows in zip("ab", SIDES, strict=True):
        export = pd.DataFrame([make(*row) for row in rows.to_numpy()])
        export.to_json(f"{name}.json", orient="records")
        export.to_csv(f"{name}.csv")
    assert harm_and_warnings(f"a.{suffix}", f"b.{suffix}", label_column=column)[0] == clean


def test_fasttext_and_files_of_labels_are_read(clean, call):
    Path("a.txt").write_text("".join(f"__label__{label} {text}\n" for text, label in REFERENCE.to_numpy()))
    Path("b.txt").write_text("\n".join(CURRENT["text"]))
    Path("a labels.txt").write_text("\n".join(REFERENCE["label"]) + "\n\n")
    CURRENT["label"].to_csv("b labels.csv", index=False)
    assert harm_and_warnings("a.txt", "b.txt", current_labels="b labels.csv")[0] == clean
    files = ["--labels", "a labels.txt", "--current-labels", "b labels.csv"]
    output = call("advise", "a.txt", "b.txt", *files, "--json")[1]
    assert json.loads(output)["harm"] == clean
    with pytest.raises(InputError, match="has 60 labels for 80 rows"):
        harm_and_warnings("a.txt", "b.txt", labels="b labels.csv")


def test_empty_lists_are_unlabelled_and_several_labels_leave_the_test_running():
    lists = [[label] for label in CURRENT["label"][:40]] + [[]] * 15 + [["pos", "urgent"]] * 5
    harm, warnings = harm_and_warnings(REFERENCE, CURRENT.assign(label=lists))
    assert (harm["labelled"], "several labels: 0 of the reference and 5" in warnings) == (40, True)
    result = check(REFERENCE["text"], CURRENT["text"], labels=[["pos", "urgent"]] * 80)
    assert result.p_value == check(REFERENCE["text"], CURRENT["text"]).p_value
    assert "several labels: 80 of the reference" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": ["accept", "reject"] * 40}, "marks 40 rows as rejected"),
        ({"label": REFERENCE["label"] + ["", "#urgent"] * 40}, "'neg#urgent', 'pos#urgent' seem to join several"),
        ({"label": REFERENCE["label"].sample(frac=1, random_state=0).to_numpy()}, "near chance"),
    ],
)
def test_labels_that_look_unusable_say_why(change, cause):
    warnings = harm_and_warnings(REFERENCE.assign(**change), CURRENT)[1]
    assert ("The labels look unusable" in warnings, cause in warnings) == (True, True)


def test_a_sheet_that_was_edited_amiss_is_refused_with_its_rows():
    advise(REFERENCE, CURRENT[["text"]], label_column="label", out="first", to_label=30)
    sheet = pd.read_csv("first/to_label.csv")
    sheet["label"] = CURRENT["label"][sheet["row"] - 1].to_numpy()

    def handed_back(*sheets):
        Path("filled.csv").write_bytes(b"".join(each.to_csv(index=False).encode("utf-8-sig") for each in sheets))
        return harm_and_warnings(REFERENCE, CURRENT[["text"]], current_labels="filled.csv")[0]

    mangled = sheet.assign(text=sheet["text"].str.upper().str[:20])
    assert handed_back(sheet) == handed_back(sheet.sort_values("text"), sheet) == handed_back(mangled)
    with pytest.raises(InputError, match=f"rows numbered {sheet['row'][0]}, .* another row's text"):
        handed_back(sheet.assign(text=sorted(sheet["text"])))
    with pytest.raises(InputError, match=f"rows numbered {sheet['row'][3]} appear twice with different labels"):
        handed_back(sheet, sheet.assign(label=sheet["label"].mask(sheet.index == 3, "other")))


def test_an_escape_code_in_a_label_or_a_text_is_inert_and_comes_back_as_its_class(call):
    reference = REFERENCE.assign(label="\x1b[2J" + REFERENCE["label"])
    current = CURRENT.assign(text="\x1b]0;\x9b " + CURRENT["text"], label=reference["label"].head(1))
    current.to_csv("b.csv")
    advise(reference, current, label_column="label", out="first", to_label=100)
    written = Path("first/to_label.csv").read_text(encoding="utf-8") + call("predict", "first", "b.csv")[1]
    assert ("\x1b" in written, "\x9b" in written, r"\x1b[2Jpos" in written) == (False, False, True)
    pd.read_csv("first/to_label.csv").assign(label=r"\x1b[2Jpos").to_csv("filled.csv")
    assert "lacks" not in harm_and_warnings(reference, current, current_labels="filled.csv")[1]
