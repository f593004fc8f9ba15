"""What the commands leave on disk holds no text under --no-text, is never used when damaged, and is tidied."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, USUAL, sentences

import shift140
from shift140 import InputError, monitor

SECRET = "zqxsecret"
pytestmark = pytest.mark.usefixtures("here")


def files_with(word):
    """The files that the commands wrote and that hold a word. Parquet is compressed, so it is opened."""
    paths = [path for path in Path().rglob("*") if path.is_file() and not path.name.startswith("in_")]
    contents = (
        pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes() for path in paths
    )
    return [str(path) for path, content in zip(paths, contents, strict=True) if word.encode() in content.lower()]


def chats(seed, words):
    def chat(at, text):
        turns = {
            "system": f"The customer is {SECRET}{at}.",
            "user": f"{text} {SECRET}",
            f"{SECRET}bot": f"Yes {SECRET}",
        }
        return {
            "id": f"{SECRET}-{seed}-{at}",
            "author": f"{SECRET}{at // 2}",
            "title": f"About {SECRET} and the {text}",
            "messages": [{"role": role, "name": SECRET, "content": content} for role, content in turns.items()],
            "label": "ab"[at % 2],
        }

    return pd.DataFrame([chat(at, text) for at, text in enumerate(sentences(80, seed, words))])


@pytest.mark.usefixtures("few_shuffles")
@pytest.mark.parametrize("kind", ["chats", "a header that may be a text"])
def test_no_text_leaves_no_word_in_any_file_or_on_any_screen(call, kind):
    for name, rows in {"in_a": chats(1, USUAL), "in_b": pd.concat([chats(2, UNUSUAL), chats(1, USUAL)[:9]])}.items():
        if kind == "chats":
            rows.to_json(name, orient="records", lines=True)
        else:
            rows[["title", "label"]].set_axis([f"Why has {SECRET} not paid?", "mood"], axis=1).to_csv(name, index=False)
    Path("in_labels").write_text("a\nb\n" * 40)
    labels = "--label-column label --group-column author" if kind == "chats" else "--labels in_labels"
    commands = [
        *(f"check in_a in_b {labels} -v --out check.{suffix} --rows rows.csv" for suffix in ("html", "md", "json")),
        *(f"audit in_a in_b -v --out audit.{suffix}" for suffix in ("html", "json")),
        f"advise in_a in_b {labels} --out advice",
        "monitor in_b --reference in_a --every 20 --state state --out monitor.html --json",
        "embed in_a --out vectors",
    ]
    shown = [
        call(*command.split(), "--no-text", "--model", "sentence-transformers/all-MiniLM-L6-v2") for command in commands
    ]
    shown.append(call("predict", "advice", "in_b", "--out", "predicted.csv"))
    assert [status for status, _, _ in shown] == [0] * len(shown)
    assert (files_with(SECRET), SECRET in str(shown).lower()) == ([], False)
    call("monitor", "in_b", "--reference", "in_a", "--every", "20", "--state", "open")
    assert files_with(SECRET) == ["open/state.safetensors"]


def test_no_text_holds_for_an_error_and_for_a_text_among_the_labels(call, hashed, few_shuffles):
    rows = pd.DataFrame({"text": sentences(40, 1), "label": ["a", "b"] * 20})
    rows["text"].rename(f"Why has {SECRET} not paid?").to_csv("a.csv", index=False)
    status, _, errors = call("check", "a.csv", "a.csv", "--label-column", "label", "--no-text")
    assert (status, "its columns are column 1" in errors) == (2, True)
    stray = rows.assign(text=sentences(40, 2), label=[f"call {SECRET} on Monday", *rows["label"][1:]])
    for result in (
        shift140.check(rows, stray, label_column="label", no_text=True),
        shift140.audit({"train": rows, "test": stray}, no_text=True),
    ):
        assert ("new-class" in result.problems, SECRET in str(result.to_dict())) == (True, False)


def test_a_state_that_held_texts_loses_them_under_no_text(hashed):
    stream, options = sentences(40, 2) + sentences(130, 3, UNUSUAL[:12]), {"every": 20, "state": "state"}
    before = monitor(stream[:90], sentences(100, 1), **options)
    assert files_with(UNUSUAL[0]) != []
    after = monitor(stream, no_text=True, **options)
    assert [alarm["window"] for alarm in after.alarms] == [alarm["window"] for alarm in before.alarms] != []
    assert [word for word in [*USUAL[:50], *UNUSUAL] if files_with(word) or word in json.dumps(after.to_dict())] == []
    with pytest.raises(InputError, match="made with --no-text True"):
        monitor(stream, **options)


def overwrite(path, size=4096):
    content = bytearray(Path(path).read_bytes())
    middle = len(content) * 2 // 3
    content[middle : middle + size] = bytes(size)
    Path(path).write_bytes(content)


def test_a_damaged_state_is_refused():
    monitor(vectors := np.random.default_rng(0).normal(size=(400, 64)), state="state")
    overwrite("state/state.safetensors")
    with pytest.raises(InputError, match=r"is damaged \(its checksum"):
        monitor(vectors, state="state")


def test_a_damaged_model_or_shard_is_refused_and_a_damaged_cache_is_not_used(call, own_cache):
    rows = pd.DataFrame({"text": sentences(40, 1), "label": [*"ab"] * 20})
    rows.to_csv("rows.csv")
    vectors = shift140.embed(rows["text"])
    overwrite(next(own_cache.rglob("*.safetensors")))
    assert (shift140.embed(rows["text"]) == vectors).all()

    call("advise", "rows.csv", "rows.csv", "--out", "advice")
    call("embed", "rows.csv", "--out", "vectors")
    for path, command in {
        "advice/model.safetensors": "predict advice",
        "vectors/part-000000.parquet": "check vectors",
    }.items():
        overwrite(path, 64)
        status, _, errors = call(*command.split(), "rows.csv")
        assert (status, "checksum" in errors) == (2, True)


def test_the_next_run_tidies_what_a_killed_one_left(hashed):
    program = """
import os, signal, sys
from pathlib import Path
from shift140.support.files import atomic_folder, atomic_path
with atomic_folder(Path("clean")) as folder, atomic_path(Path("advice/model.safetensors")) as file:
    (folder / "train.csv").touch(), file.touch(), os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGKILL
    Path(f".clean.{os.urandom(16).hex()}.partial").mkdir()  # as earlier versions named them
    assert len([*Path().rglob("*.partial")]) == 3
    rows = pd.DataFrame({"text": sentences(40, 1), "label": [*"ab"] * 20})
    shift140.audit(rows, clean="clean")
    shift140.advise(rows, rows, label_column="label", out="advice")
    assert [*Path().rglob("*.partial")] == []
