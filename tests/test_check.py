"""The check gives the right verdict, explains what was planted, and tells a CI job through its exit status."""

import errno
import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, USUAL, WORDS, sentences
from markdown_it import MarkdownIt

from shift140 import InputError, check, shift_test
from shift140.detect.sample import draw_sample
from shift140.detect.shift_test import effect_size
from shift140.encode.encoder import Encoder
from shift140.encode.reader import Reader
from shift140.encode.stored import Encoding
from shift140.explain.repeats import changed_templates, sample_templates
from shift140.inputs.pool import Pool
from shift140.inputs.reading import read
from shift140.render import results as result_module
from shift140.study.runs.corpus import load_corpus
from shift140.support.progress import progress_bar

WIDTH = 128


def test_no_shift_explains_nothing_and_says_what_it_could_miss(hashed):
    few, many = (check(sentences(count, 1), sentences(count, 2)) for count in (15, 300))
    data = many.to_dict()
    assert (few.verdict, many.verdict, data["formatting_only"]) == ("no shift found", "no shift found", None)
    assert data["surface"] == data["changes"] == []
    assert data["effect"]["high"] <= data["could_miss"] < 0.75 < few.to_dict()["could_miss"]
    assert "could have been missed" in repr(many)
    assert many.p_value == shift_test(sentences(300, 1), sentences(300, 2)).p_value


def test_a_trailing_space_is_formatting_only(hashed):
    data = check([f"{text} " for text in sentences(400, 1)], sentences(400, 2)).to_dict()
    assert (data["verdict"], data["formatting_only"], data["surface"][0]["name"]) == ("shift", True, "ends in a space")
    assert data["effect"]["auc"] > 0.99


def test_too_few_rows_cannot_say_that_it_is_formatting_only(hashed):
    data = check([text.upper() for text in sentences(15, 1)], sentences(15, 2)).to_dict()
    assert (data["verdict"], data["formatting_only"]) == ("shift", None)


def test_a_shift_of_length_goes_when_lengths_are_matched(hashed):
    retests = check(sentences(400, 1), sentences(400, 2, lengths=(11, 19))).to_dict()["retests"]
    assert (retests["normalised"]["shifted"], retests["length_matched"]["shifted"]) == (True, False)


def test_a_new_topic_is_a_shift_and_a_trace_of_one_is_small(hashed):
    def with_topic(count):
        return check(sentences(700, 1), ["", *sentences(count, 3, UNUSUAL[:12]), *sentences(700 - count, 2)]).to_dict()

    trace, topic = with_topic(14), with_topic(42)
    assert (trace["verdict"], topic["verdict"]) == ("small shift", "shift")
    assert topic["effect"]["high"] < 0.6
    found = topic["changes"][0]
    assert (trace["new_topic"], topic["new_topic"]) == (False, True)
    assert (found["kind"], found["current"]) == ("topic", pytest.approx(0.06, abs=0.005))
    assert set(" ".join(found["words"]).split()) <= set(UNUSUAL)
    assert all(2 <= row["row"] <= 43 for row in found["examples"])
    assert topic["retests"]["normalised"]["shifted"]


def test_more_rows_do_not_enlarge_a_small_effect(hashed):
    def effect(rows):
        current = sentences(rows // 50, 3, UNUSUAL) + sentences(rows - rows // 50, 2)
        pool, rng = Pool(read(sentences(rows, 1), "reference"), read(current, "current")), np.random.default_rng(0)
        return vars(effect_size(draw_sample(pool, Reader(Encoding().open().embed), rows, rng), rng))

    few, many = effect(500), effect(20_000)
    assert few["low"] < 0.51 < few["high"] < 0.6  # 2% of rows that can always be recognised give 0.51
    assert 0.5 < many["low"] < 0.51 < many["high"] < 0.53


def test_a_growing_template_is_a_shift_whatever_p_says(hashed):
    template = "Your parcel is on its way"
    result = check([template] * 3 + sentences(297, 1), [template] * 90 + sentences(210, 2))
    (found,) = result.to_dict()["repeats"]["templates"]
    assert (result.verdict, result.shifted, found["reference"], found["current"]) == ("shift", False, 0.01, 0.3)
    assert "count each distinct text once" in repr(result)


def test_new_templates_among_canned_texts_are_a_shift(hashed):
    canned = sentences(20, 1)
    assert len(check(canned * 50, canned * 20 + sentences(3, 2) * 200).to_dict()["repeats"]["templates"]) == 3


def test_the_same_texts_in_other_proportions_are_a_shift(hashed):
    first, second = sentences(60, 1), sentences(60, 2, UNUSUAL)
    assert check(first * 9 + second, first + second * 9).shifted


def test_bursts_of_copies_are_no_shift(hashed):
    assert check(sentences(12, 1) * 10, sentences(12, 2) * 10 + sentences(1, 3)).verdict == "no shift found"


def test_among_bursts_a_larger_one_is_a_warning_and_a_takeover_is_a_shift(hashed):
    reference = np.repeat(sentences(200, 1), 200 // np.arange(1, 201)).tolist()
    larger, takeover = (check(reference, sentences(40, 2) + ["Out of office"] * count) for count in (20, 500))
    assert (larger.verdict, takeover.verdict) == ("no shift found", "shift")
    assert any("0% of the reference and 33% of the current" in warning for warning in larger.warnings)


def test_heavy_tailed_bursts_seldom_pass_for_a_template():
    rng, texts, found = np.random.default_rng(0), sentences(180, 1), 0
    for _ in range(100):
        sizes = rng.zipf(2.2, 180).clip(max=300)
        rows = np.repeat(texts, sizes).tolist()
        pool = Pool(read(rows[: sizes[:120].sum()], "reference"), read(rows[sizes[:120].sum() :], "current"))
        found += bool(changed_templates(pool, sample_templates(pool, rng), 0.05)[0])
    assert found <= 2


def test_a_smaller_alpha_brings_the_shuffles_that_it_needs(hashed):
    result = check(sentences(30, 1), sentences(30, 2, UNUSUAL), alpha=0.0002)
    assert (result.p_value, result.shifted, result.to_dict()["settings"]["permutations"]) == (0.0002, True, 4999)
    assert "p at most 0.0002" in repr(result)


def test_leakage_is_reported_by_row(hashed):
    reference = sentences(50, 1)
    leakage = check(reference, [None, *sentences(40, 2), reference[9].upper()]).to_dict()["leakage"]
    (pair,) = leakage["examples"]
    assert (leakage["rows"], pair["reference"]["row"], pair["current"]["row"]) == (1, 10, 42)


def test_order_index_and_blanks_change_no_statistic(hashed):
    reference, current = sentences(80, 1) * 2, sentences(20, 2) + sentences(20, 3, UNUSUAL)
    plain = check(reference, current, max_rows=50).to_dict()
    shuffled = pd.Series([*reference, None, np.nan, pd.NA, "", "  "]).sample(frac=1, random_state=0)
    messy = check(shuffled, pd.DataFrame({"text": current[::-1]}), max_rows=50).to_dict()
    for key in ("p_value", "effect", "retests", "surface", "repeats", "warnings"):
        assert messy[key] == plain[key]
    assert [messy["reference"][key] for key in ("rows", "blank", "used")] == [165, 5, 50]


@pytest.mark.parametrize(
    ("reference", "current"),
    [
        (["ok"] * 50, ["ok"] * 50),
        (["ok"] * 50, ["bad"] * 50),
        (["a"], ["&nbsp;"]),
        (sentences(3, 1), sentences(3, 2)),
        (sentences(200, 1), ["X" * 900 + "!"]),
    ],
)
def test_tiny_inputs_give_a_whole_result_and_a_warning(hashed, tmp_path, reference, current):
    result = check(reference, current)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()
    assert any("Too few distinct" in warning for warning in result.warnings)
    assert "too few rows to measure" in result._repr_html_()


def test_what_the_model_cannot_read_is_warned_of():
    start = " ".join(sentences(30, 0))
    result = check(*([f"{start} {text}" for text in sentences(10, seed)] for seed in (1, 2)), max_length=32)
    assert result.to_dict()["current"]["cut"] == 1
    assert "only the start" in repr(result)
    russian = ["автобус", "снова", "опоздал", "кофе", "холодный", "официант", "вежливый", "утро"]
    assert "multilingual" in check(sentences(40, 1), sentences(10, 2, russian)).warnings[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": 0}, "alpha must be"),
        ({"min_effect": float("nan")}, "min_effect must be"),
        ({"group_column": "user"}, "has no columns"),
        ({"reference": np.eye(2)}, "texts and the other only vectors"),
        ({"reference": "no-such.csv"}, "no file 'no-such.csv'"),
        ({"reference": pd.DataFrame({"a": ["b"]}), "text_column": "text"}, "its columns are 'a'"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        check(**{"reference": ["a"], "current": ["b"]} | arguments)


def test_the_gate_trips_on_its_verdicts_alone(run):
    reference, small = sentences(600, 1), sentences(588, 2) + sentences(12, 3, UNUSUAL[:12])
    assert run(reference, small, "--fail-on", "shift")[0] == 0
    assert run(reference, small, "--fail-on", "small-shift")[0] == 1
    assert run(reference[:120], sentences(120, 2), "--fail-on", "small-shift")[0] == 0
    status, output, _ = run(reference[:90], [f"{text} " for text in sentences(90, 2, UNUSUAL)], "--fail-on", "shift")
    assert status == 1
    assert output.startswith("Shift: the current texts differ strongly")
    assert len(output.splitlines()) <= 24


def test_a_gate_that_cannot_trip_is_an_error(run):
    sides = [
        {"text": sentences(30, 1, words), "user": [*names] * 10} for words, names in [(USUAL, "abc"), (UNUSUAL, "def")]
    ]
    status, output, errors = run(*sides, "--group-column", "user", "--fail-on", "shift")
    assert status == 2
    assert "too few distinct texts or groups" in output
    assert "cannot pass" in errors
    assert run(*sides, "--group-column", "user")[0] == 0


def test_no_text_lets_no_word_or_group_out(run):
    reference = sentences(100, 1)
    current = sentences(60, 2, UNUSUAL) + reference[:1] * 40
    sides = [
        {"text": texts, "user": [f"secret{number}" for number in range(start, start + 99)] + [None]}
        for texts, start in [(reference, 0), (current, 95)]
    ]
    outputs = [
        run(*sides, "--group-column", "user", "--no-text", *options) for options in (["--json"], ["--out", "r.html"])
    ]
    outputs.append(run(*sides, "--group-column", "user", "--no-text", "-v", "--out", "r.md", "--rows", "r.csv"))
    everything = str(outputs) + "".join(Path(f"r.{kind}").read_text(encoding="utf-8") for kind in ("html", "md", "csv"))
    assert [word for word in [*WORDS, "secret"] if word in everything] == []
    data = json.loads(outputs[0][1])
    assert (bool(data["changes"]), data["leakage"]["groups"]) == (True, 4)
    assert "Rows with no group id: 2" in outputs[0][2]


def test_a_column_may_be_named_by_a_number_and_a_report_by_a_date(hashed, tmp_path):
    sides = [pd.DataFrame({0: sentences(60, seed), 3: np.arange(60) // 2 + 30 * seed}) for seed in (1, 2)]
    (result := check(*sides, group_column=3)).save(report := tmp_path / "report_2024.01.05")
    assert "Groups shuffled whole: 30 against 30" in " ".join(result.warnings)
    assert "<html" in report.read_text(encoding="utf-8")


def test_large_whole_numbers_beside_floats_are_not_rounded_into_copies():
    rng = np.random.default_rng(0)
    whole, moved = (10**9 + rng.integers(start, start + 20, (60, 8)) for start in (0, 8))
    assert check(whole, moved.astype(float)).to_dict()["current"]["used"] == 60


def test_json_is_the_result_and_reads_back(run):
    _, output, _ = run(sentences(30, 1), sentences(30, 2, UNUSUAL), "--json", "--seed", "3", "--out", "r.json")
    assert json.loads(output) == json.loads(Path("r.json").read_bytes()) == check("a.csv", "b.csv", seed=3).to_dict()


def test_outputs_are_checked_first_and_spare_the_inputs(run, monkeypatch):
    sides = sentences(12, 1), sentences(12, 2)
    assert run(*sides)[0] == 0
    with pytest.raises(InputError, match="one of the inputs"):
        check("a.csv", "b.csv").save("b.csv")
    monkeypatch.setattr(Encoder, "embed", None)
    assert [run(*sides, "--out", out)[0] for out in ("./a.csv", ".", "a.csv/r.html")] == [2, 2, 2]


def test_a_full_disk_does_not_read_as_a_shift(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(result_module, "write_text", full)
    assert run(sentences(12, 1), sentences(12, 2, UNUSUAL), "--out", "r.html", "--fail-on", "shift")[0] == 3


def test_a_failed_write_names_its_path(run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    status, _, errors = run(sentences(12, 1), sentences(12, 2), "--out", "r.md")
    assert (status, "No space left on device: 'r.md'" in errors) == (3, True)


def test_a_report_is_markdown_by_its_name_and_an_unknown_name_is_refused(run):
    hostile = "<img src=x> @ann | [a](http://a.example) "
    assert run(sentences(60, 1), [hostile + text for text in sentences(60, 2, UNUSUAL)], "--out", "r.md")[0] == 0
    page = MarkdownIt("gfm-like", {"linkify": False}).render(Path("r.md").read_text(encoding="utf-8"))
    assert page.startswith("<h2>Shift")
    assert set(re.findall(r"<(\w+)", page)) <= {
        "h2",
        "h3",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "strong",
        "br",
        "ol",
        "ul",
        "li",
    }
    assert html.escape(hostile) in page.replace("\u200b", "")
    assert "@ann" not in page
    status, _, errors = run(sentences(12, 1), sentences(12, 2), "--out", "r.pdf")
    assert (status, ".html, .md or .json" in errors, Path("r.pdf").exists()) == (2, True, False)


def test_a_log_gets_a_plain_line_a_minute_and_quiet_gets_none(run, monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("tqdm.std.time", lambda: clock.now)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress_bar("Embedding", 1500, "text") as bar:
        for clock.now in range(1, 151):
            bar.update(10)
    assert capsys.readouterr().err == "Embedding: 600 of 1500\nEmbedding: 1200 of 1500\n"
    assert "Warning" in run(["late"] * 3, ["early"])[2]
    monkeypatch.setattr(os, "environ", os.environ.copy())
    status, output, errors = run(["late"] * 3, ["early"], "--quiet")
    assert (status, output[:8], errors) == (0, "No shift", "")


def test_blank_rows_and_emoji_alone_are_warned_of():
    assert (
        "60% of the current rows are blank" in check(sentences(20, 1), sentences(20, 2) + [""] * 30).problems["blank"]
    )
    faces = ["".join(np.random.default_rng(seed).choice([*"😀😡😭🎉👍🔥"], 5)) for seed in range(40)]
    assert "hardly covers 100% of the reference" in " ".join(check(faces[:20], faces[20:]).warnings)


def test_a_cache_that_cannot_be_written_is_a_warning(own_cache):
    own_cache.write_text("a file, where the folder should be")
    assert any(str(own_cache) in warning for warning in check(sentences(12, 1), sentences(12, 2)).warnings)


def test_a_closed_pipe_does_not_read_as_a_shift(run, monkeypatch):
    def closed(*_, **__):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    monkeypatch.setattr(Encoder, "embed", closed)
    for stream in ("stdout", "stderr"):  # Typer replaces them
        monkeypatch.setattr(sys, stream, getattr(sys, stream))
    assert run(sentences(12, 1), sentences(12, 2), "--fail-on", "shift")[0] == 3


def test_the_terminal_obeys_nothing_in_the_data(run):
    name = "[/bold]\x1b[2J"
    status, output, errors = run({name: sentences(40, 1)}, {name: [f"\x1b {text}" for text in sentences(40, 2)]})
    assert (status, "\x1b" in output + errors) == (0, False)
    assert r"[/bold]\x1b[2J" in output


def test_a_fresh_process_in_an_ascii_locale_gives_the_same_numbers(tmp_path, example):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    (example.source["text"][:40] + " café £5").to_csv(paths[0], index=False, encoding="cp1252", errors="replace")
    example.target["text"][:40].to_csv(paths[1], index=False)
    command = [Path(sys.executable).with_name("shift140"), "check", *paths, "--out", tmp_path / "r.html"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output(command, env=environment).startswith(b"Shift")
    check(*paths).save(tmp_path / "again.html")
    assert "café £5" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (tmp_path / "r.html").read_bytes() == (tmp_path / "again.html").read_bytes()


@pytest.mark.skipif(os.environ.get("SHIFT140_DATA", "example") == "example", reason="needs Sentiment140")
def test_sentiment140_has_a_trailing_space_and_a_shift_under_it():
    corpus = load_corpus()
    data = check(corpus.source["text"].sample(600, random_state=0), corpus.target["text"]).to_dict()
    assert (data["verdict"], data["surface"][0]["name"], data["formatting_only"]) == ("shift", "ends in a space", False)
    assert data["retests"]["length_matched"]["shifted"]


def test_an_option_is_named_as_the_user_typed_it(run):
    sides = sentences(30, 1), sentences(30, 2)
    assert "Raise --max-rows," in run(*sides, "--max-rows", "20", "--verbose")[2]
    assert "--max-rows must be" in run(*sides, "--max-rows", "2")[2]
    assert "Raise max_rows," in " ".join(check(*sides, max_rows=20).warnings)


def test_a_line_break_at_the_end_is_not_called_a_space():
    data = check(sentences(90, 1), [f"{text}\n" for text in sentences(90, 2)]).to_dict()
    assert data["changes"][0]["name"] == "texts that end in a line break"
    assert ("ends in a line break" in str(data["surface"]), "in a space" in str(data)) == (True, False)
