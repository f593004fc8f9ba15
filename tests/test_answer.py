"""The summary, the changes, each row's score, the gates, the seed, and the formats of a report."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, USUAL, reviews, sentences
from markdown_it import MarkdownIt
from sklearn.metrics import roc_auc_score

from shift140 import InputError, check, shift_test
from shift140.explain.changes import Change
from shift140.explain.explanation import Point
from shift140.inputs.pool import Quote
from shift140.render import document as blocks
from shift140.support.errors import UserText

WIDTH = 128
pytestmark = pytest.mark.usefixtures("hashed", "few_shuffles")


def table(*frames):
    return pd.concat(frames).to_dict("list")


def test_a_new_topic_counts_although_a_form_covers_its_rows():
    marked_up = [f"<p>{text}</p>" for text in sentences(70, 3, UNUSUAL[:12])]
    data = check(sentences(1000, 1), [*marked_up, *sentences(930, 2)]).to_dict()
    assert [change["kind"] for change in data["changes"]][:2] == ["form", "topic"]
    assert (data["new_topic"], data["verdict"]) == (True, "shift")


def test_two_stories_are_two_changes_with_their_shares():
    topic, shouted = sentences(90, 3, UNUSUAL[:12]), [text.upper() for text in sentences(60, 4)]
    data = check(sentences(300, 1), [*topic, *shouted, *sentences(150, 2)]).to_dict()
    first, second = data["changes"]
    assert (first["kind"], second["name"]) == ("topic", "texts in capitals")
    assert set(" ".join(first["words"]).split()) <= set(UNUSUAL)
    assert [(each["reference"], each["current"]) for each in (first, second)] == [
        (0, pytest.approx(0.3, abs=0.01)),
        (0, 0.2),
    ]
    assert second["current_interval"] == pytest.approx([0.159, 0.249], abs=0.001)
    assert second["share_of_shift"] == pytest.approx(0.4, abs=0.05)
    assert all(90 < example["row"] <= 150 for example in second["examples"])
    assert "texts in capitals from 0% to 20%" in data["summary"][1]


def test_a_shift_that_nothing_explains_says_so():
    rng = np.random.default_rng(0)
    data = check(rng.normal(0, 1, (100, 100)), rng.normal(0.12, 1, (100, 100))).to_dict()
    (change,) = data["changes"]
    assert (change["kind"], change["p_value"], len(change["examples"])) == ("unexplained", None, 5)
    assert "could be confirmed" in data["summary"][1]


@pytest.mark.parametrize("as_chat", [False, True])
def test_the_column_or_role_that_changed_is_named(as_chat):
    def side(seed, words):
        parts = {"user": sentences(80, seed), "assistant": sentences(80, seed + 1, words)}
        chats = [[{"role": role, "content": parts[role][at]} for role in parts] for at in range(80)]
        return pd.DataFrame({"messages": chats} if as_chat else parts)

    data = check(side(1, USUAL), side(3, UNUSUAL), text_column=None if as_chat else ["user", "assistant"]).to_dict()
    assert {part["name"]: part["shifted"] for part in data["parts"]} == {"user": False, "assistant": True}
    assert data["summary"][1].startswith('The change is in "assistant"')


def test_no_text_withholds_the_name_of_a_speaker():
    def chats(seed, words):
        turns = zip(sentences(40, seed), sentences(40, seed + 1, words), strict=True)
        pairs = [[{"sender": "ana", "text": one}, {"sender": "bob@corp", "text": other}] for one, other in turns]
        return pd.DataFrame({"messages": pairs})

    shown, private = (check(chats(1, USUAL), chats(3, UNUSUAL), no_text=each).to_dict() for each in (False, True))
    assert ("bob@corp" in shown["summary"][1], "bob@corp" in json.dumps(private)) == (True, False)


def test_shares_say_when_they_count_distinct_texts():
    current = sentences(120, 2) + sentences(30, 3, UNUSUAL[:12]) * 5
    assert "0% to 20% of the distinct texts" in check(sentences(150, 1), current).to_dict()["summary"][1]


def test_every_row_has_a_score_and_its_change_even_outside_the_sample(tmp_path):
    current = [*sentences(300, 2), "", *(f"={text.upper()}" for text in sentences(100, 3))]
    result = check(sentences(200, 1), current, max_rows=100)
    is_planted = np.arange(401) > 300
    assert np.isnan(result.scores).tolist() == [not text for text in current]
    assert roc_auc_score(np.delete(is_planted, 300), np.delete(result.scores, 300)) > 0.99

    for name in ("rows.csv", "rows.parquet"):
        result.save_rows(tmp_path / name)
    rows, safe = pd.read_parquet(tmp_path / "rows.parquet"), pd.read_csv(tmp_path / "rows.csv")
    assert (rows["text"].tolist(), safe["text"][301]) == (current, "'" + current[301])
    assert rows["row"].tolist() == (rows["position"] + 1).tolist() == list(range(1, 402))
    assert rows["change"].notna().tolist() == safe["change"].notna().tolist() == is_planted.tolist()
    assert np.allclose(safe["score"], result.scores, equal_nan=True)


def test_a_repeated_text_is_a_change_with_all_its_rows(tmp_path):
    notices = [f"Your parcel number {number} is on its way to you now" for number in range(90)]
    result = check(sentences(300, 1), notices + sentences(210, 2))
    result.save_rows(tmp_path / "rows.csv")
    (first,) = result.to_dict()["changes"]
    assert (first["kind"], first["current"], first["name"][:22]) == ("repeat", 0.3, 'copies of "Your parcel')
    assert pd.read_csv(tmp_path / "rows.csv")["change"].notna().tolist() == [True] * 90 + [False] * 210
    assert result.scores[:90].min() > result.scores[90:].max()


@pytest.mark.parametrize("sides", [(["ok"] * 5, ["ok"] * 5), (["a"], ["b"]), (np.ones((30, 6)),) * 2])
def test_tiny_inputs_have_scores(sides):
    assert np.isfinite(check(*sides).scores).tolist() == [True] * len(sides[1])


def test_a_result_pickles_without_its_inputs():
    result = check(sentences(20, 1), sentences(20, 2))
    with pytest.raises(InputError, match="ask the original"):
        pickle.loads(pickle.dumps(result)).save_rows("rows.csv")
    scores, copy = result.scores, pickle.loads(pickle.dumps(result))
    assert (copy.to_dict(), copy.scores.tolist()) == (result.to_dict(), scores.tolist())


def test_the_rows_file_is_checked_before_the_work(run):
    for name, cause in {"rows.txt": ".csv or .parquet", "b.csv": "one of the inputs"}.items():
        status, output, errors = run(sentences(12, 1), sentences(12, 2), "--rows", name)
        assert (status, output, cause in errors) == (2, "", True)


def test_the_colour_and_the_order_follow_the_consequence():
    def outcome(is_legible, **options):
        current = pd.concat([reviews(200, 2), reviews(200, 3, UNUSUAL[:12], is_legible=is_legible)])
        result = check(reviews(400, 1), current, text_column="text", **options)
        return result._assessment().colour, result.to_dict()

    (harmless_colour, harmless), (red, harmful) = (outcome(each, label_column="label") for each in (True, False))
    assert (harmless_colour, red, outcome(False)[0]) == ("yellow", "red", "yellow")
    assert [harmless["summary"][0][:5], harmless["summary"][-1][:14]] == ["Shift", "Keep the model"]
    assert ["gets worse" in harmful["summary"][0], harmful["summary"][-1][:7]] == [True, "Retrain"]
    assert harmful["changes"][0]["share_of_loss"] > 0.9
    assert harmful["changes"][0]["accuracy"] == pytest.approx(0.5, abs=0.1)
    assert harmless["changes"][0]["share_of_loss"] is None


def test_each_gate_trips_on_its_own_problem_and_names_it(run):
    reference, alike = reviews(150, 1), reviews(100, 2)
    problems = {
        "harm": [alike.assign(label=alike["label"].map({"good": "bad", "bad": "good"}))],
        "leakage": [alike, reference[:70]],
        "blank": [alike, pd.DataFrame({"text": [""] * 150, "label": "good"})],
        "new-class": [alike, reviews(2, 3).assign(label="odd")],
    }

    def gate(current, *gates):
        return run(table(reference), table(*current), "--label-column=label", "-q", *(f"--fail-on={g}" for g in gates))

    for kind, current in problems.items():
        assert gate(current, "small-shift", *(problems.keys() - {kind}))[0] == 0
        for status, output, errors in (gate(current, kind), gate(current, "problem")):
            assert (status, errors.partition(":")[0], errors.count("\n")) == (1, f"Failed on {kind}", 1)
            assert not output.startswith("No shift")
    assert gate([alike], "problem")[0] == 0


def test_a_class_that_only_the_sample_lacks_is_not_new():
    reference, current = (pd.concat([reviews(999, seed), reviews(1, 9 + seed).assign(label="rare")]) for seed in (1, 2))
    data = check(reference, current, label_column="label", max_rows=40).to_dict()
    assert "new-class" not in data["problems"]


def test_max_drop_is_a_share_or_points(run):
    sides = table(reviews(300, 1)), table(reviews(180, 2), reviews(120, 3, is_legible=False))
    options = ("--label-column=label", "--fail-on=harm", "--max-drop")
    assert [run(*sides, *options, drop)[0] for drop in ("0.1", "10", "0.4", "40", "-1")] == [1, 1, 0, 0, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--fail-on=harm"], "give --label-column"),
        (["--fail-on=harm", "--label-column=label"], "needs 20 distinct"),
        (["--fail-on=new-class", "--label-column=label"], "Label some current rows"),
    ],
)
def test_a_gate_without_the_labels_that_it_needs_is_an_error(run, options, cause):
    status, _, errors = run(table(reviews(60, 1)), sentences(10, 2), *options)
    assert (status, "cannot pass" in errors, cause in errors) == (2, True, True)


def test_statistics_and_routine_warnings_wait_for_verbose(run):
    sides = sentences(60, 1) * 2, sentences(60, 2, UNUSUAL)
    brief, full = ("".join(run(*sides, *options)[1:]) for options in ([], ["--verbose", "--out", "r.json"]))
    assert [(part in brief, part in full) for part in ("AUC", "p at most", "left out as copies")] == [(False, True)] * 3
    assert " ".join(brief.split()).startswith(" ".join(json.loads(Path("r.json").read_bytes())["summary"]))


def test_the_seed_moves_only_the_shuffles():
    sides = sentences(300, 1) * 2, sentences(140, 2) + sentences(3, 3, UNUSUAL)
    tests = [shift_test(*sides, max_rows=100, seed=seed, effect=True) for seed in range(5)]
    p_values = np.array([test.p_value for test in tests])
    assert len({test.effect for test in tests}) == 1 < len(set(p_values))
    assert np.ptp(p_values) < 6 * np.sqrt(p_values.mean() * (1 - p_values.mean()) / 999)


def test_too_few_rows_say_how_many_would_settle_it():
    data = check(sentences(15, 1), sentences(15, 2)).to_dict()
    assert f"about {data['rows_to_settle']:,} rows a side" in data["summary"][0]
    enough = check(*(sentences(data["rows_to_settle"], seed) for seed in (1, 2))).to_dict()
    assert (enough["rows_to_settle"], enough["could_miss"]) == (None, pytest.approx(0.6, abs=0.05))


def test_every_block_keeps_text_inert_in_every_format():
    text = "<kbd>[blink]\x1b@ann|[a](b)"
    quotes = [Quote("current", 1, UserText(text))] * 2
    change = Change("word", "", [UserText(text)], 0.1, 0.5, (0, 0.2), (0.4, 0.6), quotes)
    in_every_format = [
        text,
        blocks.Bold(text),
        blocks.Bullets([text]),
        blocks.Table([text], [[blocks.Cell(text, "red")]]),
        blocks.Facts([blocks.Fact(text, [text], text)]),
        blocks.Changes([change]),
    ]
    on_the_page = [
        blocks.SmallPrint(text),
        blocks.Picture(text, lambda: ""),
        blocks.Map([Point("current", 1, UserText(text), 0, 0, [0])]),
    ]
    document = blocks.Document(
        headline=text,
        tone="red",
        sentences=[text],
        findings=[("key", text)],
        next_step=blocks.Command(text, text),
        sections=[blocks.Section("key", text, [blocks.Columns(in_every_format, on_the_page)])],
    )
    screen = blocks.as_text(blocks.to_terminal(document, verbose=True))
    markdown = MarkdownIt("gfm-like", {"linkify": False}).render(blocks.to_markdown(document))
    page = blocks.to_page(document)
    assert "\x1b" not in screen + markdown + page
    assert "<kbd>" not in markdown + page
    assert screen.count("<kbd>[blink]") == markdown.count("[a](b)") == 15
    assert "@ann" not in re.sub(r"(?s)<code>.*?</code>", "", markdown)  # a mention in code notifies nobody
