"""`shift140 embed`, checks on vectors that were computed before, and the cache's commands."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from shift140 import DEFAULT_MODEL, InputError, advise, check, embed, shift_test
from shift140.encode.bert import Bert
from shift140.encode.concepts import built_in_concepts


@pytest.fixture
def call(call, tmp_path, monkeypatch, example):
    """The shared fixture, given one string and run in a folder with p.csv and m.csv."""
    monkeypatch.chdir(tmp_path)
    example.source.assign(text=example.source["text"].mask(example.source.index == 3)).to_csv("p.csv", index=False)
    example.target.to_csv("m.csv", index=False)
    return lambda command: call(*command.split())


@pytest.fixture
def embedded_texts(monkeypatch):
    seen, original = [], Bert.embed
    monkeypatch.setattr(
        Bert, "embed", lambda self, texts, **options: seen.extend(texts) or original(self, texts, **options)
    )
    return seen


def clouds(gap=0.0, count=200):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 24)).astype(np.float32), rng.normal(gap, size=(count, 24)).astype(np.float32)


def test_the_shards_hold_every_row_in_order(call):
    assert call("embed p.csv --out p --shard-rows 50 --keep-column label")[0] == 0
    written, source = pd.read_parquet("p"), pd.read_csv("p.csv")
    assert written.columns.tolist() == ["row", "text", "label", "embedding"]
    assert written["row"].tolist() == list(range(1, len(source) + 1))
    assert written["text"].tolist() == source["text"].fillna("").tolist()
    assert written["embedding"].isna().equals(source["text"].isna())
    assert (np.stack(written["embedding"].dropna()) == embed(source["text"].dropna())).all()


def test_a_killed_run_resumes_with_nothing_lost_or_repeated(call, tmp_path, embedded_texts):
    texts = [f"The tram number {number} was late again" for number in range(1200)]
    (tmp_path / "trams.txt").write_text("\n".join(texts))
    program = "from shift140.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, "embed", "trams.txt", "--out=out", "--shard-rows=10"]) as run:
        while not (tmp_path / "out/part-000002.parquet").exists():
            assert run.poll() is None
            time.sleep(0.005)
        run.send_signal(signal.SIGKILL)
    done = 10 * len(list(tmp_path.glob("out/part-*")))
    status, _, errors = call("check out m.csv")
    assert status == 2
    assert "unfinished" in errors

    assert call("embed trams.txt --out out")[0] == 0
    assert list(filter(None, embedded_texts)) == texts[done:]
    assert (np.stack(pd.read_parquet("out")["embedding"]) == embed(texts)).all()
    assert not list(tmp_path.glob("out/.*.partial"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("embed p.csv --out m", "from other rows"),
        ("embed m.csv --out m --precision float32", "--precision int8 and float32"),
        ("embed m.csv --out m --max-length 9", "--max-length unset and 9"),
        ("embed m.csv --out m --no-text", "with the columns row, text, embedding"),
        ("embed m.csv --out .", "holds other files"),
        ("embed m.csv --out new --keep-column text", "column 'text' of its own"),
        ("embed m.csv --out new --max-length 9999", "--max-length must be"),
        ("embed m.csv --out new --address 127.0.0.1:1", "give --engine ray"),
    ],
)
def test_what_would_spoil_a_folder_is_refused(call, tmp_path, command, message):
    call("embed m.csv --out m")
    before = {path: path.read_bytes() for path in tmp_path.glob("*/[_p]*.*")}
    status, _, errors = call(command)
    assert status == 2
    assert message in errors
    assert {path: path.read_bytes() for path in tmp_path.glob("*/[_p]*.*")} == before


def test_one_run_at_a_time_writes_a_folder(call):
    with FileLock("m/.lock"):
        assert "Another `shift140 embed`" in call("embed m.csv --out m")[2]


def test_a_check_of_embedded_folders_is_that_of_the_files(call, embedded_texts):
    options = {"label_column": "label"}
    expected = check("p.csv", "m.csv", model=DEFAULT_MODEL, **options).to_dict()  # stored vectors have no second view
    for name in "pm":
        call(f"embed {name}.csv --out {name} --keep-column label --shard-rows 64")
    embedded_texts.clear()
    both = check("p", "m", **options).to_dict()
    assert not embedded_texts
    one = check("p", "m.csv", **options).to_dict()
    for key in ("p_value", "effect", "harm"):
        assert both[key] == one[key] == expected[key]
    assert [change["name"] for change in one["changes"]] == [change["name"] for change in expected["changes"]] != []
    for key in ("kind", "words", "reference", "current"):  # two folders open no encoder, so no concept names a topic
        assert [change[key] for change in both["changes"]] == [change[key] for change in expected["changes"]]
    assert one["retests"] == expected["retests"]
    assert (both["formatting_only"], both["reference"]["blank"], both["settings"]["precision"]) == (None, 1, "int8")
    assert advise("p", "m", **options).model.predict(["what a lovely day"]).tolist() == [1]


def test_only_new_rows_are_embedded(call, embedded_texts, own_cache):
    texts = pd.read_csv("p.csv")["text"].dropna().sample(frac=1, random_state=0).tolist()
    assert not check(texts[:100], texts[100:130], alpha=0.001).shifted
    embedded_texts.clear()
    check(texts[:100], texts[130:160], alpha=0.001)
    assert sorted(embedded_texts) == sorted(prompt + text for text in texts[130:160] for prompt in ("", "query: "))

    (other := own_cache / "notes.txt").write_text("mine")
    assert "all-MiniLM-L6-v2  int8" in call("cache")[1]
    n_sentences = sum(len(concept.sentences) for concept in built_in_concepts())
    assert call("cache clear")[1].startswith(f"Cleared {320 + 2 * n_sentences:,} vectors")
    assert call("cache show")[1].startswith("0 vectors")
    assert other.exists()


def test_folders_without_texts_can_be_checked(call, tmp_path):
    for name in "pm":
        call(f"embed {name}.csv --out {name} --no-text --keep-column label")
    assert not any(b"lemon" in path.read_bytes() for path in tmp_path.glob("p/*"))
    status, output, _ = call("check p m --json --label-column label --out report.html")
    data = json.loads(output)
    assert (status, data["verdict"], data["has_texts"], data["harm"]["method"]) == (0, "shift", False, "measured")
    assert "Only vectors were given" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "embed both" in call("check p m.csv")[2]
    assert "no model can be run" in call("advise p m")[2]


def test_folders_that_were_embedded_differently_are_refused(call):
    call("embed p.csv --out p")
    call("embed m.csv --out m --precision float32")
    assert "would read as a shift" in call("check p m")[2]
    assert "has no part 'train'" in call("check p:train p")[2]
    data = json.loads(call("check p m --precision float32 --json")[1])
    assert "vectors in p were not used" in " ".join(data["warnings"])


@pytest.mark.parametrize("suffix", ["npy", "parquet", "jsonl"])
def test_anyones_vectors_give_the_p_value_of_their_arrays(tmp_path, suffix):
    sides, paths = clouds(0.05), [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for vectors, path in zip(sides, paths, strict=True):
        table = pd.DataFrame({"id": [f"row-{at}" for at in range(len(vectors))], "features": list(vectors)})
        if suffix == "jsonl":
            path.write_text("\n".join(json.dumps({"features": vector.tolist()}) for vector in vectors))
        else:
            np.save(path, vectors) if suffix == "npy" else table.to_parquet(path)
    assert 0.001 < check(*paths).p_value == check(*sides).p_value == shift_test(*sides).p_value


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([np.nan] * 24, "row 200: its vector holds NaN"),
        ([1.0, 2.0], "row 200: its vector has 2 numbers, not 24"),
        ("[1.0, 2.0]", "row 200: its vector is not a list"),
        (None, "row 200: it has a text and no vector"),
    ],
)
def test_a_bad_vector_is_refused_with_its_row(last, message):
    table = pd.DataFrame({"text": "late", "embedding": [*clouds()[0][:-1], last]})
    with pytest.raises(InputError, match=message):
        check(table, table)


def test_a_column_of_scores_is_not_taken_for_the_vectors(example):
    sides = [
        pd.DataFrame({"complaint": side["text"], "scores": [[0.5, 0.5]] * len(side)})
        for side in (example.source, example.target)
    ]
    assert check(*sides).to_dict()["reference"]["text_columns"] == ["complaint"]
    data = check(*(side.assign(embedding=list(embed(side["complaint"]))) for side in sides)).to_dict()["current"]
    assert (data["text_columns"], data["vector_column"]) == (["complaint"], "embedding")


def test_shared_texts_give_away_a_second_model():
    texts = [f"tram number {at}" for at in range(200)]
    with pytest.raises(InputError, match="same texts have different vectors"):
        check(*(pd.DataFrame({"text": texts, "embedding": list(vectors)}) for vectors in clouds()))


def test_vectors_of_any_float_type_or_width_are_read():
    first, second = (300 * side for side in clouds())
    labels = {"labels": first[:, 0] > 0, "current_labels": second[:, 0] > 0}
    assert check(first.astype(np.float16), second.astype(np.float16), **labels).to_dict()["harm"]["low"] > 0.85
    assert check(first[:, :1], second[:, :1] + 600).shifted


def test_a_folder_keeps_its_model_and_what_that_could_not_read(call, tiny):
    for name in "pm":
        assert "cut short" in call(f"embed {name}.csv --out {name} --model {tiny['bert']} --max-length 4")[2]
    assert "Texts cut at 4 tokens: 100%" in " ".join(check("p", "m").warnings)
    assert check("p", "m", max_length=64).to_dict()["settings"]["model"] == tiny["bert"]


def test_a_damaged_shard_is_embedded_again_and_a_stray_file_is_refused(call, tmp_path):
    call("embed m.csv --out all/m --shard-rows 50")
    whole = (shard := tmp_path / "all/m/part-000001.parquet").read_bytes()
    shard.write_bytes(whole[:1000])
    assert "lacks 1 of 3 shards" in call("check all/m p.csv")[2]
    call("embed m.csv --out all/m")
    assert shard.read_bytes() == whole
    (tmp_path / "all/other.parquet").write_bytes(whole)
    assert "is not one; leave it out" in call("check all p.csv")[2]


def test_vectors_of_two_widths_are_refused():
    with pytest.raises(InputError, match="24 and 8 dimensions"):
        check(clouds()[0], clouds()[1][:, :8])


EACH_COMMAND = """
import sys
from shift140.cli import main

for command in sys.argv[1:]:
    sys.argv = ["shift140", *command.split()]
    try:
        main()
    except SystemExit as stop:
        print("\\nEnded:", stop.code, "torch" in sys.modules)
"""


def test_torch_is_not_imported(call):
    np.save("a.npy", clouds()[0])
    np.save("b.npy", clouds(1)[1])
    call("embed m.csv --out m")
    commands = ["--help", "check --alpha", "check a.npy b.npy", "check m m", "check m.csv p.csv --device=cpu"]
    output = subprocess.check_output([sys.executable, "-c", EACH_COMMAND, *commands], text=True)
    ends = [line for line in output.splitlines() if line.startswith("Ended:")]
    assert ends == [f"Ended: {status} False" for status in (0, 2, 0, 0, 0)]
