"""A clean copy loses only what is certainly a copy, and keeps everything else of its input."""

import gzip
import json
import shutil
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_up import sentences
from openpyxl.comments import Comment
from openpyxl.worksheet.table import Table

from shift140 import InputError, audit, check

pytestmark = pytest.mark.usefixtures("here", "hashed", "few_shuffles")


@pytest.fixture
def no_comparisons(monkeypatch):
    """The audit opens no encoder, since a clean copy needs none."""
    monkeypatch.setattr("shift140.flows.audit._shared_encoders", lambda *_: None)


def removed(folder="clean"):
    return pd.read_csv(f"{folder}/removed.csv")[["part", "position"]].to_numpy().tolist()


def table(texts, **columns):
    return pd.DataFrame({"text": texts, **columns})


ALIKE = {
    "I would recommend this hotel to all of my friends": "I would not recommend this hotel to all of my friends",
    "turn on the lights in the upstairs living room": "turn off the lights in the upstairs living room",
    "Please transfer 100 dollars to my savings account": "Please transfer 900 dollars to my savings account",
    "The battery life on this new phone is really good": "The battery life on this new phone is really bad",
    "Show me the flights from Boston to Denver on Monday": "Show me the flights from Denver to Boston on Monday",
}


def test_rows_that_are_only_alike_stay_and_are_no_conflict():
    train = table([*ALIKE, "Cold soup again", *sentences(30, 1)], label="yes")
    test = table([*ALIKE.values(), "cold  SOUP again", *sentences(30, 2)], label=["no"] * 5 + ["yes"] * 31)
    data = audit({"train": train, "test": test}, clean="clean").to_dict()
    assert (removed(), data["conflicts"]) == ([["train", 5]], [])
    assert data["clean"]["classes"] == [{"name": "yes", "rows": 1, "share": pytest.approx(1 / 36)}]


def test_the_screen_counts_the_kinds_apart_and_near_copies_go_when_asked(call):
    table([*ALIKE, "Cold soup again"], label=[*"aaabbb"]).to_csv("train.csv")
    table([*ALIKE.values(), "Cold soup again"], label=[*"aaabbb"]).to_csv("test.csv")
    screen = " ".join(call("audit", "train.csv", "test.csv", "--clean", "clean")[1].split())
    assert "an exact copy in an earlier part for 1 row of test (17%)" in screen
    assert "a near copy in an earlier part for 5 rows" in screen
    assert 'By class, that is 1 of "b" (33%)' in screen
    assert "--remove near" in screen
    call("audit", "train.csv", "test.csv", "--clean", "more", "--remove", "exact,near")
    assert len(removed("more")) == 6
    assert (
        "--remove must be some of exact, contained, near, reworded, group"
        in call("audit", "train.csv", "--remove", "all")[2]
    )


def test_a_forwarded_copy_with_another_label_is_a_conflict():
    text = "the ticket machine at the harbour was broken again"
    data = audit(
        {"train": table([text, *sentences(9, 1)], label="a"), "test": table([f"RT @ann: {text}!"], label="b")}
    ).to_dict()
    assert [each["kind"] for each in data["conflicts"]] == ["near"]


@pytest.mark.parametrize(
    "form", ["https://{}.example/x", "@{}", "see www.{}.example", "cc @{} !", "http://t.example/{}"]
)
def test_texts_that_a_link_or_a_handle_tells_apart_are_no_copies(form):
    train, test = (table([form.format(text.replace(" ", "")) for text in sentences(40, seed)]) for seed in (1, 2))
    data = audit({"train": train, "test": test}, clean="clean").to_dict()
    assert (removed(), data["leaks"], data["repeats"]) == ([], [], [])
    found = check(train, test).to_dict()
    assert (found["leakage"]["rows"], found["current"]["used"]) == (0, 40)


def test_a_post_with_another_link_is_a_near_copy_and_stays():
    posts = [f"Please confirm your account today at https://t.example/{code}" for code in ("Abc", "abc")]
    data = audit({"train": [posts[0], *sentences(9, 1)], "test": [posts[1]]}, clean="clean").to_dict()
    assert ([leak["kind"] for leak in data["leaks"]], removed()) == (["near"], [])


def questions():
    contexts = sentences(15, 1, lengths=(80, 90))
    return pd.DataFrame({"context": np.repeat(contexts, 6), "question": sentences(90, 2), "label": [*"abc"] * 30})


@pytest.mark.parametrize("form", ["found", "named", "two lines"])
def test_questions_on_one_context_are_no_copies(form):
    rows = pd.concat([questions(), questions()[:1]], ignore_index=True)
    if form == "two lines":
        rows = table(rows["context"] + "\n" + rows["question"], label=rows["label"])
    columns = ["context", "question"] if form == "named" else None
    data = audit(rows, text_column=columns, clean="clean", remove="near").to_dict()
    assert (removed(), len(data["repeats"]), data["conflicts"]) == ([["data", 90]], 1, [])


def test_a_shared_context_is_a_shared_group_which_goes_only_when_asked():
    splits = {"train": questions()[:63], "test": questions()[63:]}
    result = audit(splits, clean="clean")
    assert [row["position"] for row in result.to_dict()["shared_groups"]] == [0, 1, 2]
    assert ("leakage" in result.problems, removed()) == (True, [])
    assert check(*splits.values()).to_dict()["leakage"]["groups"] == 1
    audit(splits, clean="grouped", remove=["group"])
    assert removed("grouped") == [["train", 60], ["train", 61], ["train", 62]]


def test_a_canned_answer_is_no_context():
    rows = questions().rename(columns={"context": "answer"}).sample(frac=1, random_state=0)
    assert audit({"train": rows[:60], "test": rows[60:]}).to_dict()["shared_groups"] == []


def test_one_question_on_two_contexts_is_two_rows():
    rows = questions()[::6].assign(question="What is the passage about?", label="a")
    audit({"train": rows[:10], "test": rows[9:]}, text_column="question", clean="clean")
    assert removed() == [["train", 9]]


@pytest.mark.parametrize(
    ("column", "n_removed"),
    [
        ({"sentiment": ["pos", "neg", "pos", "neg"]}, 0),
        ({"label_id": [1, 2, 3, 4]}, 0),
        ({"image_id": [1, 2, 3, 4]}, 0),
        ({"author": [*"abcd"]}, 0),
        ({"author": [*"abcd"], "label": 1}, 1),
        ({"score": [0.1, 0.2, 0.3, 0.4]}, 0),
        ({"label": [["a", "b"], ["a", "c"], ["a"], ["b"]]}, 0),
        ({"meta": [{"mood": mood} for mood in "abab"]}, 0),
        ({"sentiment": ["pos", "Pos", "pos", "neg"]}, 1),
        ({"tweetId": [7, 3, 9, 1], "seen": [f"2024-03-01 10:0{at}" for at in range(4)]}, 1),
    ],
)
def test_copies_that_differ_in_what_may_be_their_label_both_stay(column, n_removed, no_comparisons):
    audit(table(["Late again", "Late again", "Cold soup", "On time"], **column), threshold=1, clean="clean")
    assert len(removed()) == n_removed


@pytest.mark.parametrize(
    ("in_train", "in_test", "goes"),
    [
        ({"aspect": ["food", "price"]}, {"aspect": ["price", "food"]}, False),
        ({"image": ["1.jpg", "2.jpg"]}, {"image": ["3.jpg", "4.jpg"]}, False),
        ({"sentiment": ["pos", "neg"]}, {"sentiment": ["neg", "pos"]}, False),
        ({"label": ["pos", "neg"]}, {"label": ["neg", "pos"], "text": ["USES 5 MW", "Cold soup"]}, False),
        ({"label": ["pos", "neg"]}, {"label": ["neg", "pos"]}, True),
        ({"id": [1, 2], "batch": "first"}, {"id": [3, 4], "batch": "second"}, True),
        ({"answer": ["yes", "no"]}, {"answer": None}, True),
    ],
)
def test_a_leak_goes_only_if_the_rest_of_its_row_agrees(in_train, in_test, goes, no_comparisons):
    train, test = table(["Uses 5 mW", "On time"], **in_train), table(["Uses 5 mW", "Cold soup"]).assign(**in_test)
    result = audit({"train": train, "test": test}, threshold=1, clean="clean")
    assert ("leakage" in result.problems, removed()) == (True, [["train", 0]] if goes else [])
    assert ("1 exact leak whose other columns" in " ".join(str(result).split())) != goes
    audit({"train": train, "test": test}, threshold=1, clean="more", remove="near")
    assert removed("more") == [["train", 0]]


def test_a_part_that_may_not_be_held_out_takes_no_training_rows():
    texts = sentences(20, 1)
    audit({"train": texts[:15], "all": texts, "test": texts[15:]}, clean="clean")
    assert removed() == [["all", at] for at in range(15, 20)]


def test_rows_keep_the_ids_of_a_named_range():
    rows = table(["Late again", "Late again", "On time"]).set_axis(pd.RangeIndex(70, 73, name="ticket"))
    rows.to_parquet("data.parquet")
    audit("data.parquet", clean="clean")
    assert pd.read_parquet("clean/data.parquet").equals(rows.drop(71))


def test_copies_with_their_own_pictures_stay():
    pictures = [{"bytes": bytes([at]), "path": None} for at in range(3)]
    table(["What is this?"] * 3, image=pictures).to_parquet("train.parquet")
    audit({"train": "train.parquet", "test": "train.parquet"}, clean="clean")
    assert removed() == []


@pytest.mark.parametrize("column", ["split", "Fold"])
def test_a_column_of_splits_is_used(column):
    texts = sentences(1100, 1)
    table([*texts[:3], *texts], **{column: ["Test", "test.", "Test"] + ["train"] * 1100})[::-1].to_csv(
        "all.csv", index=False
    )
    data = audit("all.csv", clean="clean", max_rows=20).to_dict()
    assert [(part["name"], part["rows"]) for part in data["parts"]] == [("train", 1100), ("test", 3)]
    assert pd.read_csv("clean/all.csv")[column].value_counts().to_dict() == {"train": 1097, "Test": 2, "test.": 1}


def test_slices_that_are_no_splits_keep_each_others_copies():
    audit(table(["Late again"] * 3, shop=[*"aab"]), by="shop", clean="clean")
    assert removed() == [["a", 1]]


def workbook():
    book, texts = openpyxl.Workbook(), sentences(4, 1)
    sheet = book.active
    for row in [["Export of March"], [], ["id", "text", "zip", "link", "twice"]]:
        sheet.append(row)
    for at, text in enumerate([texts[0], texts[1], texts[0], texts[2], texts[3]], 4):
        sheet.append([at, text, "00123", "here", f"=A{at}*2"])
        sheet[f"D{at}"].hyperlink = f"https://a.example/{at}"
    sheet.add_table(Table(displayName="Rows", ref="A3:E8"))
    book.create_sheet("Codebook").append(["0 is bad", "=SUM(Sheet!A4:A8)", "=Sheet!B8", "=COUNT(Sheet!7:8)"])
    book.create_sheet("Old").sheet_state = "hidden"
    return book


def test_a_workbook_keeps_its_sheets_formulas_links_and_tables():
    workbook().save("data.xlsx")
    audit("data.xlsx", clean="clean")
    book = openpyxl.load_workbook("clean/data.xlsx")
    sheet = book["Sheet"]
    assert (book.sheetnames, sheet["A1"].value) == (["Sheet", "Codebook", "Old"], "Export of March")
    assert [(row[0].value, row[2].value, row[3].hyperlink.target[-1], row[4].value) for row in sheet["A4:E7"]] == [
        (id_, "00123", str(id_), f"=A{at}*2") for at, id_ in enumerate([4, 5, 7, 8], 4)
    ]
    assert (sheet.max_row, sheet.tables["Rows"].ref) == (7, "A3:E7")
    assert [*book["Codebook"].values] == [("0 is bad", "=SUM(Sheet!A4:A7)", "=Sheet!B7", "=COUNT(Sheet!6:7)")]


def test_a_formula_that_was_filled_down_survives_its_first_row():
    book = openpyxl.Workbook()
    for row in [["text", "size"], ["Late again", "first"], ["Cold soup", "other"]]:
        book.active.append(row)
    book.active["B2"], book.active["B3"] = "=FIRST", "=OTHER"
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("train.xlsx", "w") as filled:
        for name in plain.namelist():
            xml = plain.read(name).replace(b"<f>FIRST</f>", b'<f t="shared" ref="B2:B3" si="0">LEN(A2)</f>')
            filled.writestr(name, xml.replace(b"<f>OTHER</f>", b'<f t="shared" si="0"/>'))
    audit({"train": "train.xlsx", "test": ["Late again"]}, clean="clean")
    assert [*openpyxl.load_workbook("clean/train.xlsx").active.values][1:] == [("Cold soup", "=LEN(A2)")]


@pytest.mark.parametrize("obstacle", ["comment", "reference", "list"])
def test_a_copy_that_would_not_be_whole_is_refused_before_the_work(obstacle, monkeypatch):
    monkeypatch.setattr("shift140.flows.audit.plan_pairs", None)
    book, source = workbook(), "data.xlsx"
    if obstacle == "comment":
        book.active["B7"].comment = Comment("Check this", "Ann")
    elif obstacle == "reference":
        book["Codebook"]["A2"] = "=Sheet!B6"
    else:
        Path("data.json").write_text(json.dumps({"rows": ["Late again"] * 2, "moods": [0, 1]}))
        source = "data.json:rows"
    book.save("data.xlsx")
    with pytest.raises(InputError, match="leave out --clean"):
        audit(source, clean="clean")
    assert [path.name for path in Path().iterdir() if "clean" in path.name] == []


def test_the_other_files_of_a_folder_stay_and_those_of_a_split_keep_in_step():
    for split, texts in {"train": ["late again", "cold soup", "warm tea"], "test": ["cold soup"]}.items():
        Path("set", split).mkdir(parents=True)
        for name, lines in {"seq.in": texts, "label": "abc", "seq.out": ["O O", "O B", "B O"]}.items():
            Path("set", split, name).write_text("\n".join(lines[: len(texts)]) + "\n")
    Path("set/README.md").write_text("About")
    Path("set/train/seq.ids").write_text("id\n7\n8\n9\n")
    audit("set", clean="clean")
    written = [
        Path("clean", name).read_text() for name in ("train/seq.in", "train/label", "train/seq.out", "README.md")
    ]
    assert written == ["late again\nwarm tea\n", "a\nc\n", "O O\nB O\n", "About"]
    assert Path("clean/train/seq.ids").read_text() == "id\n7\n9\n"


# Each format is a way to write the two splits, as a function of their frames, and a way to read all that was written.


def each_split(suffix, write):
    def write_both(splits):
        for name, rows in splits.items():
            write(rows, f"{name}.{suffix}")

    return write_both


def as_json(shape):
    return each_split("json", lambda rows, path: Path(path).write_text(json.dumps(shape(rows))))


def records(rows):
    return rows.to_dict("records")


def write_sheets(splits):
    with pd.ExcelWriter("all.xlsx") as book:
        pd.DataFrame({"note": ["About"]}).to_excel(book, sheet_name="Codebook", index=False)
        for name, rows in splits.items():
            rows.to_excel(book, sheet_name=name, index=False)


def write_xls(rows, path):
    book = xlwt.Workbook()
    book.add_sheet("Notes").write(0, 0, "About")
    sheet = book.add_sheet("Rows")
    for (row, column), cell in np.ndenumerate(np.array([rows.columns, *rows.to_numpy()], object)):
        sheet.write(row, column, cell)
    book.save(path)


def write_archive(splits):
    each_split("csv", lambda rows, path: rows.to_csv(path, index=False))(splits)
    Path("mapping.txt").write_text("0 is bad")


def write_saved(splits):
    splits = {name: datasets.Dataset.from_pandas(rows, preserve_index=False) for name, rows in splits.items()}
    datasets.DatasetDict(splits).save_to_disk(".")


FORMATS = {
    "csv": each_split("csv", lambda rows, path: rows.to_csv(path, index=False, encoding="utf-8-sig")),
    "tsv": each_split("tsv", lambda rows, path: rows.to_csv(path, index=False, sep="\t", encoding="utf-16")),
    "csv.gz": each_split("csv.gz", lambda rows, path: rows.to_csv(path, index=False, sep=";", lineterminator="\r\n")),
    "txt": each_split("txt", lambda rows, path: Path(path).write_text("".join(f"{each!r}\n" for each in rows["text"]))),
    "jsonl": each_split("jsonl", lambda rows, path: rows.to_json(path, orient="records", lines=True)),
    "parquet": each_split("parquet", lambda rows, path: rows.to_parquet(path, index=False)),
    "feather": each_split("feather", lambda rows, path: rows.reset_index(drop=True).to_feather(path)),
    "xlsx": each_split("xlsx", lambda rows, path: rows.to_excel(path, index=False)),
    "xls": each_split("xls", write_xls),
    "json": as_json(records),
    "json by id": as_json(lambda rows: rows.set_index("id").to_dict("index")),
    "json in an answer": as_json(lambda rows: {"status": "ok", "data": {"page": 1, "items": records(rows)}}),
    "json of lists": as_json(lambda rows: rows.to_dict("list")),
    "json of columns": as_json(lambda rows: rows.to_dict()),
    "json as pandas splits it": as_json(lambda rows: rows.to_dict("split")),
    "json of cells": as_json(lambda rows: {"range": "A1", "values": [[*rows.columns], *rows.to_numpy().tolist()]}),
    "json of splits": lambda splits: Path("all.json").write_text(
        json.dumps({"version": 2} | {name: records(rows) for name, rows in splits.items()})
    ),
    "sheets": write_sheets,
    "column": lambda splits: pd.concat(splits, names=["split"]).reset_index(level=0).to_csv("all.csv", index=False),
    "zip": write_archive,
    "saved": write_saved,
}


def contents(folder):
    """Every value in a folder's files: their bytes, where a format has but one way to write them."""
    if Path(folder, "dataset_dict.json").exists():
        return {name: rows.to_dict() for name, rows in datasets.load_from_disk(folder).items()}
    readers = {
        ".gz": lambda path: gzip.decompress(path.read_bytes()),
        ".json": lambda path: json.loads(path.read_bytes(), object_pairs_hook=list),
        ".parquet": lambda path: pd.read_parquet(path).to_dict("list"),
        ".feather": lambda path: pd.read_feather(path).to_dict("list"),
    }
    for suffix in (".xls", ".xlsx"):
        readers[suffix] = lambda path: {
            name: sheet.to_numpy().tolist() for name, sheet in pd.read_excel(path, None, header=None, dtype=str).items()
        }
    paths = (path for path in Path(folder).iterdir() if path.name != "removed.csv")
    return {path.stem: readers.get(path.suffix, Path.read_bytes)(path) for path in paths}


TEXTS = [
    *sentences(6, 1),
    'a "quoted", text; with\ttabs',
    "two lines\nof one text",
    "the café is été 😀",
    "THE CAFÉ IS  ÉTÉ 😀",
    *ALIKE,
    *ALIKE.values(),
]
ROWS = st.lists(st.tuples(st.sampled_from(TEXTS), st.sampled_from(["pos", "neg"])), min_size=6, max_size=16)


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=8, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(train=ROWS, test=ROWS)
def test_a_clean_copy_differs_from_its_input_only_by_the_removed_rows(name, train, test, no_comparisons):
    threshold = 0.75 if name == "csv" else 1  # the slow search for near copies is the same for every format
    frames = {}
    for seed, (split, rows) in enumerate({"train": train, "test": test}.items(), 7):
        rows = [*((text, "pos") for text in sentences(4, seed)), *rows]  # so that no split is left empty
        frames[split] = pd.DataFrame(rows, columns=["text", "mood"]).assign(
            id=[f"{split}{at}" for at in range(len(rows))]
        )

    def write(folder, splits):
        Path(folder).mkdir()
        with chdir(folder):
            FORMATS[name](splits)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write("data", frames)
        source = next(Path("data").glob("all.*"), "data")
        audit(
            shutil.make_archive("data", "zip", "data") if name == "zip" else source, threshold=threshold, clean="clean"
        )
        gone = [position for part, position in removed() if part == "train"]
        write("expected", {"train": frames["train"].drop(gone), "test": frames["test"]})
        assert len(gone) == len(removed())
        assert contents("clean") == contents("expected")

    plain, in_test = (frames[split]["text"].map(lambda text: " ".join(text.lower().split())) for split in frames)
    if name != "txt":
        plain, in_test = plain + frames["train"]["mood"], in_test + frames["test"]["mood"]
    assert gone == [*plain.index[plain.isin(in_test) | plain.duplicated()]]
