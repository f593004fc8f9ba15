"""What a release offered still works, and what it stored still opens. `released/make.py` made the fixtures."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from released.make import WATCHING, WATCHING_CHATS, flags, signatures

import shift140
from shift140.encode.bert import Bert

RELEASED = Path(__file__).with_name("released")
SIDES = "reference.csv current.csv --precision int8"


@pytest.fixture
def call(call, tmp_path, monkeypatch):
    """The shared fixture, given one string and run among copies of the fixtures, with their cache."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("study"))
    monkeypatch.chdir(tmp_path)
    return lambda command: call(*command.split())


def stored(name):
    return json.loads((RELEASED / name).read_bytes())


def in_schema_2(before):
    """A released check's JSON, after the changelog's upgrade steps."""
    retired = ("leading directions", "faint directions", "neighbourhoods", "clusters of wording", "character runs")
    statistics = {name: p_value for name, p_value in before["statistics"].items() if name not in retired}
    kept = {key: each for key, each in before.items() if key not in ("words", "phrases", "topics", "novel_rows")}
    del kept["new_topic"]  # which now asks the listed changes
    return kept | {"schema": 2, "statistics": statistics}


def assert_holds(now, before, path=""):
    """Every released key is still there, with its value. Other processors round otherwise, and so may break a tie."""
    if isinstance(before, dict):
        for key in before.keys() - {"version"}:
            assert_holds(now[key], before[key], f"{path}.{key}")
    elif path == ".warnings":  # a release may add some
        assert [warning for warning in now if warning in before] == before
    elif isinstance(before, list):
        assert len(now) == len(before), path
        for place, pair in enumerate(zip(now, before, strict=True)):
            assert_holds(*pair, f"{path}[{place}]")
    else:
        assert type(now) is type(before), path
        if ".statistics." in path:  # they have been rebuilt, so only their names and their range are kept
            assert 0 < now <= 1, path
        elif ".retests." in path and ".effect." in path:  # the effect size now reads spelling too
            assert now == pytest.approx(before, abs=0.1), path
        else:
            assert now == (pytest.approx(before, rel=1e-3, abs=1e-6) if isinstance(before, float) else before), path


def released_interface():
    interface = stored("interface.json")
    interface["flags"]["reproduce"]["--profile"][1] = False  # it is no longer required, since --domains needs none
    interface["flags"]["check"]["--fail-on"][2] = True  # it may now be repeated
    interface["signatures"]["shift_test"]["model"][1] = "None"  # the released default is still what reads English
    return interface


@pytest.mark.parametrize(("part", "now"), [("signatures", signatures), ("flags", flags)])
def test_every_parameter_and_flag_is_still_offered(part, now):
    assert_holds(now(), released_interface()[part])


def test_arguments_keep_their_order_and_nothing_new_is_required():
    def positional(parameters):
        return [name for name, (kind, default) in parameters.items() if "POSITIONAL" in kind or "empty" in default]

    def arguments(parameters):
        return [name for name, (_, is_required, *_) in parameters.items() if is_required or not name.startswith("-")]

    for part, now, needed in [("signatures", signatures(), positional), ("flags", flags(), arguments)]:
        for name, parameters in released_interface()[part].items():
            assert needed(now[name]) == needed(parameters)


def assert_same_estimate(now, before):
    """The second encoder now has its prompt and helps with few labels too, so what rests on it is compared apart."""
    for key in ("current_accuracy", "low", "high", "second_opinion"):
        assert now[key] == pytest.approx(before.pop(key), abs=0.1), key


@pytest.fixture
def released_words(monkeypatch):
    """The effect size reads spelling, and the release knew only the model's own words."""
    monkeypatch.setattr("shift140.encode.encoder._english_words", tuple)


def test_check_gives_the_released_json(call, released_words):
    now, before = json.loads(call(f"check {SIDES} --label-column label --json")[1]), in_schema_2(stored("check.json"))
    assert_same_estimate(now["harm"], before["harm"])
    assert_holds(now, before)


def test_advise_reads_a_released_sheet_and_gives_the_released_files(call, released_words):
    assert call(f"advise {SIDES} --current-labels filled.csv --to-label 6 --out again")[0] == 0
    now, before = json.loads(Path("again/result.json").read_bytes()), in_schema_2(stored("advice/result.json"))
    assert_same_estimate(now["harm"], before["harm"])

    # The saved model now learns from both sides, with more encoders.
    assert (
        now["advice"]["chosen"] == now["advice"]["remedies"].pop()["name"] == before["advice"]["remedies"].pop()["name"]
    )
    assert now["advice"]["recommendation"]
    del before["advice"]["chosen"], before["advice"]["recommendation"]
    assert_holds(now, before)

    sheet, released = (pd.read_csv(f"{folder}/to_label.csv") for folder in ("again", "advice"))
    pd.testing.assert_frame_equal(sheet.dropna(), released.dropna())
    assert len(sheet) == len(released)
    pd.testing.assert_frame_equal(pd.read_csv("again/weights.csv"), pd.read_csv("advice/weights.csv"), rtol=0.01)


def test_a_released_model_predicts_the_same_without_torch(call, own_cache):
    program = "import atexit as a, sys, shift140.cli as c; a.register(lambda: print('torch' in sys.modules)); c.main()"
    command = [sys.executable, "-c", program, "predict", "advice", "current.csv", "--device", "cpu"]
    table, _, has_torch = subprocess.check_output(command, text=True).strip().rpartition("\n")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(table)), pd.read_csv("predictions.csv"), atol=2e-4)
    assert has_torch == "False"
    model = shift140.load_model("advice")
    assert model.classes_.tolist() == ["negative", "positive"]


@pytest.mark.parametrize("state", ["state", "f71a273/state"])
def test_a_released_state_goes_on_as_one_run_would(call, state):
    pd.concat(map(pd.read_csv, ["current.csv", "reference.csv"]))[["text"]].to_csv("longer.csv", index=False)
    resumed, whole = (
        json.loads(call(f"monitor longer.csv {WATCHING} --json {more}")[1]) for more in (f"--state {state}", "")
    )
    assert (resumed["rows"]["seen"], resumed["rows"]["new"]) == (52, 60)
    assert resumed["alarms"][0]["window"] == whole["alarms"][0]["window"]
    assert 0 not in resumed["new_alarms"]
    assert [each["rows"] for each in resumed["windows"]] == [each["rows"] for each in whole["windows"]]
    assert {each["status"] for each in resumed["windows"][3:-1]} == {"tested"}


def test_a_released_state_measures_new_rows_as_it_did_its_own(call, monkeypatch):
    monkeypatch.setattr("shift140.encode.encoder._english_words", None)
    monkeypatch.setattr("shift140.encode.reader.stray_places", None)
    texts = pd.read_csv("current.csv")["text"]
    pd.DataFrame({"text": [*texts, *(f"{text} " * 30 for text in texts)]}).to_csv("longer.csv", index=False)
    data = json.loads(call(f"monitor longer.csv {WATCHING} --json --state f71a273/state")[1])
    assert data["rows"]["new"] == 52


def test_released_vectors_are_whole_and_can_be_checked_and_resumed(call):
    found, before = json.loads(call("check reference.csv vectors --json")[1]), stored("check.json")
    assert (found["current"]["vector_column"], found["current"]["rows"]) == ("embedding", 52)
    assert_holds(found, {key: before[key] for key in ("p_value", "effect", "surface", "leakage")})
    assert "2 of 2 shards are done" in call("embed current.csv --out vectors")[2]


def test_a_released_cache_is_read(call, monkeypatch):
    monkeypatch.setattr(Bert, "embed", None)
    rows, settings = pd.read_parquet("vectors"), stored("check.json")["settings"]
    vectors = shift140.embed(rows["text"], model="{model}@{revision}".format(**settings), precision="int8")
    assert (vectors == np.stack(rows["embedding"])).all()
    assert "all-MiniLM-L6-v2  int8" in call("cache")[1]


LATER = RELEASED / "f71a273"


@pytest.mark.parametrize(("part", "now"), [("signatures", signatures), ("flags", flags)])
def test_every_parameter_and_flag_of_the_later_release_is_still_offered(part, now):
    assert_holds(now(), stored("f71a273/interface.json")[part])


def keys_of(data, path=""):
    if isinstance(data, list):
        return {key for each in data for key in keys_of(each, path)}
    inside = data.items() if isinstance(data, dict) else ()
    return {path} | {key for name, each in inside for key in keys_of(each, f"{path}.{name}")}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("check.json", f"check {SIDES} --label-column label"),
        ("advice/result.json", f"advise {SIDES} --current-labels f71a273/filled.csv --to-label 6 --out again"),
        ("audit.json", f"audit {SIDES}"),
        ("monitor.json", f"monitor current.csv {WATCHING}"),
    ],
)
def test_the_later_releases_json_keeps_its_keys(call, name, command):
    now, before = json.loads(call(f"{command} --json")[1]), stored(f"f71a273/{name}")
    if "statistics" in before:
        before = in_schema_2(before)
    assert (now["schema"], keys_of(before) - keys_of(now)) == (before["schema"], set())


def test_the_later_releases_model_predicts_the_same_and_can_be_saved_again(call):
    shift140.load_model("f71a273/advice").save("again.safetensors")
    stored, again = (
        call(f"predict {model} current.csv --device cpu")[1] for model in ("f71a273/advice", "again.safetensors")
    )
    assert again == stored
    # The stored answers came from AVX-512. With AVX2, a few activations round to the next int8 step.
    table, released = pd.read_csv(io.StringIO(stored)), pd.read_csv(LATER / "predictions.csv")
    pd.testing.assert_frame_equal(table, released, atol=0.01)
    assert (table["probability"] - released["probability"]).abs().median() < 2e-4


def test_a_released_state_loses_its_system_prompts_and_keeps_its_windows(call):
    state = Path("f71a273/chat_state/state.safetensors")
    assert b"Quibble" in state.read_bytes()
    options = WATCHING_CHATS.replace("chats.jsonl", "f71a273/chats.jsonl")
    data = json.loads(call(f"monitor f71a273/new_chats.jsonl {options} --state {state.parent} --json")[1])
    assert (data["rows"]["seen"], data["rows"]["new"], [each["rows"] for each in data["windows"]]) == (30, 0, [20, 10])
    assert b"Quibble" not in state.read_bytes()
