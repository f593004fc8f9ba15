"""The audit finds what is planted, gives a sound dataset a clean bill, and its clean copy loses nothing else."""

import gzip
import json
import shlex
import zipfile
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, USUAL, WORDS, sentences

from shift140 import InputError, audit
from shift140.encode.encoder import Encoder

WIDTH = 128
pytestmark = pytest.mark.usefixtures("here", "hashed", "few_shuffles")


def labelled(count, seed):
    """Rows whose class shows in their words."""
    half = len(USUAL) // 2
    texts = sentences(count // 2, seed, USUAL[:half]) + sentences(count // 2, seed, USUAL[half:])
    rows = pd.DataFrame({"text": texts, "label": np.repeat(["early", "late"], count // 2)})
    return rows.sample(frac=1, random_state=seed, ignore_index=True)


def places(rows, *more):
    return [tuple(row[key] for key in ("part", "position", *more)) for row in rows]


def test_every_leak_is_listed_with_its_source_in_the_order_of_the_stages():
    train, fresh = sentences(60, 1), sentences(40, 2)
    test = [None, *fresh[:20], train[3].upper(), f"RT {train[7]}", fresh[30], train[3]]
    data = audit({"test": test, "train": ["", *train, train[9]], "validation": fresh[20:]}).to_dict()
    assert [(part["name"], part["rows"]) for part in data["parts"]] == [("train", 62), ("validation", 20), ("test", 25)]
    assert places(data["leaks"], "other_part", "other_position", "kind") == [
        ("test", 21, "train", 4, "exact"),
        ("test", 22, "train", 8, "near"),
        ("test", 23, "validation", 10, "exact"),
        ("test", 24, "train", 4, "exact"),
    ]
    assert places(data["repeats"], "other_position") == [("train", 61, 10), ("test", 24, 21)]
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    exact = audit({"train": train, "test": test}, threshold=1).to_dict()["leaks"]
    assert [leak["kind"] for leak in exact] == ["exact"] * 2


def test_a_template_of_thousands_of_rows_is_all_found():
    notices = [f"Good news: your parcel has left our warehouse and is on its way, number {at}" for at in range(1500)]
    found = audit({"train": sentences(31_000, 1) + notices[:1000], "test": notices[1000:]}, max_rows=10).to_dict()
    assert {leak["position"] for leak in found["leaks"]} == {*range(500)}


def test_a_sound_dataset_has_a_clean_bill_and_passes_every_gate(call):
    rows = labelled(300, 1)
    rows[:200].to_csv("train.csv")
    rows[200:].to_csv("test.csv")
    status, output, _ = call("audit", "test.csv", "train.csv", "--fail-on", "problem", "--fail-on", "small-shift")
    assert (status, output.splitlines()[0]) == (0, "A clean bill: no problem found in 300 rows in 2 splits")


def test_a_shifted_split_is_explained_and_its_p_value_corrected():
    train, test = labelled(200, 1), labelled(100, 3)
    test.loc[:59, "text"] = sentences(60, 4, UNUSUAL)
    pairs = audit({"train": train, "dev": labelled(100, 2), "test": test}).to_dict()["pairs"]
    assert [(pair["reference"], pair["current"], pair["verdict"]) for pair in pairs] == [
        ("train", "dev", "no shift found"),
        ("train", "test", "shift"),
        ("dev", "test", "shift"),
    ]
    assert [pair["adjusted_p_value"] for pair in pairs] == pytest.approx(
        [min(1, 3 * pair["p_value"]) for pair in pairs]
    )
    assert (pairs[1]["harm"]["change"], pairs[0]["harm"]["change"]) == ("lower", None)
    assert pairs[1]["changes"][0]["examples"][0]["row"] <= 60


def test_slices_meet_the_rest_and_each_text_is_embedded_once(monkeypatch):
    embed, embedded = Encoder.embed, []
    monkeypatch.setattr(Encoder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    texts = sentences(243, 1) + sentences(30, 2, UNUSUAL)
    frame = pd.DataFrame({"text": texts, "shop": ["a", "b", None] * 80 + ["tiny"] * 3 + ["odd"] * 30})
    result = audit(frame, by="shop")
    verdicts = {pair["current"]: pair["verdict"] for pair in result.to_dict()["pairs"]}
    assert (verdicts["odd"], verdicts["tiny"], len(verdicts)) == ("shift", "too small", 5)
    assert len(embedded) == len({*embedded})
    assert "Too small to judge" in repr(result)


def test_flipped_labels_come_first_and_copies_that_disagree_are_listed():
    train = labelled(300, 1)
    truth = train["label"][:10].tolist()
    train.loc[:9, "label"] = [{"early": "late", "late": "early"}[label] for label in truth]
    test = pd.concat([labelled(60, 2), train[20:21].assign(label="OTHER"), train[21:22]], ignore_index=True)
    data = audit({"train": train, "test": test.assign(label=test["label"].str.upper())}).to_dict()
    top = {row["position"]: row["suggested"] for row in data["doubtful"][:11] if row["part"] == "train"}
    assert top == dict(enumerate(truth))
    assert places(data["conflicts"], "label", "other_label") == [("test", 60, "OTHER", train["label"][20])]


def test_a_leak_is_worth_the_accuracy_that_it_adds():
    labels = np.random.default_rng(0).choice(["a", "b"], 400)  # which can only be remembered
    rows = pd.DataFrame({"text": sentences(400, 1), "label": labels})
    signal = labelled(200, 2)
    (worth,) = audit({"train": pd.concat([rows[:300], signal]), "test": rows[200:]}).to_dict()["leak_worth"]
    assert worth["accuracy_without"] < 0.65 < 0.8 < worth["accuracy_on_leaked"]
    assert worth["accuracy"] == pytest.approx((worth["accuracy_without"] + worth["accuracy_on_leaked"]) / 2)


def test_a_shortcut_is_named_unless_text_is_withheld(call):
    train, test = labelled(300, 1), labelled(200, 2)
    train.loc[(train["label"] == "late") & (train.index % 2 == 0), "text"] += " zebra"
    test.loc[::2, "text"] += " zebra"
    (shortcut,) = audit({"train": train, "test": test}).to_dict()["shortcuts"]
    assert (shortcut["name"], shortcut["label"], shortcut["training"]["share"]) == ("zebra", "late", 1)

    train.to_csv("train.csv")
    pd.concat([test, train[:5]]).to_csv("test.csv")
    shown = [
        call("audit", ".", "--no-text", *flags) for flags in (["--json", "--out", "r.html"], ["-v", "--out", "r.md"])
    ]
    everything = str(shown) + "".join(Path(name).read_text(encoding="utf-8") for name in ("r.html", "r.md"))
    assert [word for word in [*WORDS, "zebra"] if word in everything] == []
    assert {"leakage", "shortcuts"} <= json.loads(shown[0][1])["problems"].keys()


TRAIN = pd.DataFrame(
    {"id": ["007", "8", "9", "10", "11"], "text": sentences(5, 1), "note": ["=1+1", 'a "b"', "é", "x,y", "z"]}
)
TRAIN.loc[3, "text"] = TRAIN["text"][0]
TEST = pd.concat([TRAIN[1:2], TRAIN[1:2]], ignore_index=True)
WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "csv.gz": lambda rows, path: rows.to_csv(path, index=False, sep=";", encoding="cp1252", lineterminator="\r\n"),
    "tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "txt": lambda rows, path: Path(path).write_text("\n".join(rows["text"]) + "\n"),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_clean_copy_of_lines_has_the_same_bytes_less_the_removed_rows(kind):
    for name, rows in {"train": TRAIN, "test": TEST, "expected": TRAIN.drop([1, 3])}.items():
        WRITERS[kind](rows, f"{name}.{kind}")
    unpack, before = gzip.decompress if kind.endswith("gz") else bytes, Path(f"train.{kind}").read_bytes()
    audit([f"train.{kind}", f"test.{kind}"], clean="clean")
    for written, expected in [("train", "expected"), ("test", "test")]:
        assert unpack(Path(f"clean/{written}.{kind}").read_bytes()) == unpack(Path(f"{expected}.{kind}").read_bytes())
    assert Path(f"train.{kind}").read_bytes() == before
    removed = pd.read_csv("clean/removed.csv")[["part", "row", "reason", "other_part"]]
    assert removed.to_numpy().tolist() == [["train", 2, "leak", "test"], ["train", 4, "repeat", "train"]]
    assert audit("clean").to_dict()["leaks"] == []


@pytest.mark.parametrize(
    ("kind", "write", "read"),
    [
        ("parquet", pd.DataFrame.to_parquet, pd.read_parquet),
        ("feather", pd.DataFrame.to_feather, pd.read_feather),
        ("json", lambda rows, path: rows.to_json(path, orient="records"), lambda path: pd.read_json(path, dtype=False)),
        (
            "xlsx",
            lambda rows, path: rows.to_excel(path, index=False),
            lambda path: pd.read_excel(path, dtype=str, engine="calamine"),
        ),
    ],
)
def test_a_clean_copy_of_a_table_has_every_column(kind, write, read):
    train = TRAIN.replace("=1+1", "plain")
    write(train, f"train.{kind}")
    write(TEST, f"test.{kind}")
    audit([f"train.{kind}", f"test.{kind}"], clean="clean")
    assert read(f"clean/train.{kind}").to_dict("list") == train.drop([1, 3]).to_dict("list")


def test_splits_in_memory_are_written_too():
    splits = {
        "train": TRAIN,
        "odd": TRAIN[:2].assign(id=[1, "a"], text=["one two", "three four"]),
        "../dev": datasets.Dataset.from_pandas(TRAIN[4:]),
        "test": TEST["text"].tolist(),
    }
    audit(splits, clean="clean")
    assert sorted(path.name for path in Path("clean").iterdir()) == [
        "_dev.parquet",
        "odd.jsonl",
        "removed.csv",
        "test.jsonl",
        "train.parquet",
    ]
    assert pd.read_parquet("clean/train.parquet")["id"].tolist() == ["007", "9"]


def test_files_of_labels_in_an_archive_are_read_and_cleaned_in_step():
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name, rows in {"train": TRAIN, "test": TEST}.items():
            archive.writestr(f"set/{name}_text.txt", "\n".join(rows["text"]) + "\n")
            archive.writestr(f"set/{name}_labels.txt", "label\n" + "\n".join("12345"[: len(rows)]) + "\n")
    data = audit("data.zip", clean="clean").to_dict()
    assert Path("clean/set/train_labels.txt").read_text().split() == ["label", "1", "3", "4", "5"]  # 1 and 4 disagree
    assert Path("clean/set/train_text.txt").read_text().splitlines() == TRAIN["text"].drop(1).tolist()
    assert places(data["conflicts"], "other_position") == [("train", 3, 0), ("test", 0, 1)]


def test_files_of_one_name_shards_and_documents_all_keep_their_places():
    for name, rows in {
        "a/rows.csv": TRAIN,
        "b/rows.csv": TEST,
        "set/train-0.csv": TRAIN[:2],
        "set/train-1.csv": TRAIN[2:],
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        rows.to_csv(name, index=False)
    Path("set/test").mkdir()
    for at, text in enumerate([*sentences(6, 2), TRAIN["text"][2]]):
        Path(f"set/test/{at}.txt").write_text(text)
    audit(["a/rows.csv", "b/rows.csv"], clean="first")
    assert sorted(len(pd.read_csv(path)) for path in Path("first").glob("*/rows.csv")) == [2, 3]
    audit("set", clean="second", keep="train")
    assert sorted(path.stem for path in Path("second/test").iterdir()) == [*"012345"]
    audit("set", clean="third")
    assert [pd.read_csv(f"third/train-{at}.csv")["id"].tolist() for at in (0, 1)] == [[7, 8], [11]]


def test_a_shared_group_is_a_leak_and_leaves_the_training_side():
    frame = pd.DataFrame({"text": sentences(6, 1), "user": [*"abcad", None], "split": ["train"] * 3 + ["test"] * 3})
    result = audit(frame, by="split", group_column="user", clean="clean", remove="group")
    assert places(result.to_dict()["shared_groups"], "other_position") == [("test", 3, 0)]
    assert [*result.problems] == ["leakage"]
    assert pd.read_parquet("clean/data.parquet").index.tolist() == [1, 2, 3, 4, 5]


def test_the_suggested_command_runs_and_its_copy_passes_the_gate(call):
    TRAIN.rename(columns={"text": "it's $HOME"}).to_csv("my train.csv")
    TEST.rename(columns={"text": "it's $HOME"}).to_csv("my test.csv")
    flags = ["--text-column", "it's $HOME"]
    status, _, errors = call("audit", "my train.csv", "my test.csv", *flags, "--fail-on", "leakage", "--out", "r.md")
    assert (status, "Failed on leakage" in errors) == (1, True)
    (line,) = (line for line in Path("r.md").read_text(encoding="utf-8").splitlines() if line.startswith("    "))
    assert call(*shlex.split(line)[1:])[0] == 0
    assert call("audit", "clean", *flags, "--fail-on", "leakage")[0] == 0
    assert call("audit", "clean", *flags, "--fail-on", "shift")[0] == 2
    assert call("audit", "my train.csv", *flags, "--fail-on", "leakage")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": {}}, "no splits"),
        ({"data": "absent"}, "no file 'absent'"),
        ({"data": {"a": np.eye(3)}}, "only vectors"),
        ({"threshold": 75}, "from 0.5 to 1"),
        ({"classifier": "mine"}, "no option 'classifier'"),
        ({"by": "id"}, "slices one input"),
        ({"data": TEST, "by": "id"}, "1 distinct values"),
        ({"label_column": "class"}, "'class'"),
        ({"keep": "dev"}, "the parts are train, test"),
        ({"clean": "."}, "new or empty folder"),
        ({"data": ".", "clean": "inside"}, "inside the input"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    TRAIN.to_csv("train.csv")
    with pytest.raises(InputError, match=message):
        audit(**{"data": {"train": TRAIN, "test": TEST}} | arguments)


def test_a_file_with_another_name_is_a_split_and_a_holdout_is_the_last():
    Path("set").mkdir()
    for name, rows in {"train": TRAIN, "validation": TRAIN[4:], "holdout": TEST}.items():
        rows.to_csv(f"set/{name}.csv")
    Path("set/notes.json").write_text("[]")
    data = audit("set").to_dict()
    assert [part["name"] for part in data["parts"]] == ["train", "validation", "holdout"]
    assert "were not read: 'notes.json'" in data["warnings"][0]


def test_a_text_that_takes_over_a_split_is_a_shift():
    (pair,) = audit({"train": sentences(100, 1), "test": sentences(40, 2) + ["Out of office"] * 60}).to_dict()["pairs"]
    assert (pair["verdict"], pair["changes"][0]["kind"]) == ("shift", "repeat")


def test_a_small_test_set_keeps_its_other_rows_when_labels_are_sampled():
    train = labelled(2000, 1)
    test = pd.concat([train[:15], labelled(16, 2)])
    (worth,) = audit({"train": train, "test": test}, max_rows=25, threshold=1).to_dict()["leak_worth"]
    assert worth["rows"] == 31


def test_labels_that_only_look_different_are_no_conflict_and_texts_are_no_labels():
    rows = TRAIN.drop(3).assign(label=[0, 1, 0, 1])
    named = datasets.Dataset.from_pandas(rows).cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    hidden = pd.concat([rows.assign(split="train"), rows.assign(split="test", label=-1)])
    texts = audit(
        {"train": rows.assign(label=rows["text"]), "test": rows.assign(label=rows["text"] + "!")}, no_text=True
    )
    for result in (audit({"train": named, "test": rows}), audit(hidden, by="split"), texts):
        assert [*result.problems] == ["leakage"]
    shown = str(texts.to_dict())
    assert not any(word in shown for word in WORDS)


def test_an_unlabelled_copy_hides_no_conflict():
    train, test = (
        pd.DataFrame({"text": ["Late again"] * 2, "label": [None, "x"]}),
        pd.DataFrame({"text": ["Late again"], "label": ["y"]}),
    )
    assert places(audit({"train": train, "test": test}).to_dict()["conflicts"], "other_position") == [("test", 0, 1)]


def test_a_failed_copy_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr("shift140.flows.cleaning.write_text", None)
    with pytest.raises(TypeError):
        audit({"train": TRAIN, "test": TEST}, clean="clean")
    assert [*Path().iterdir()] == []
