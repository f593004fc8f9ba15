"""Changes get names that a person would use: concepts, the user's own, and the faults of a pipeline."""

import json
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, sentences
from spellchecker import SpellChecker

from shift140 import InputError, audit, check, monitor, shift_test

WIDTH = 512
HAS_CONCEPTS = True
pytestmark = pytest.mark.usefixtures("here", "few_shuffles")
NOTICE = f"This message is confidential, and is meant only for the person to whom it was sent. {' '.join(UNUSUAL)}"
FAULTS = {
    "texts of exactly 100 characters, as if cut off": lambda text: f"{text} {text[::-1]} {text}"[:100],
    "texts with garbled characters": lambda text: f"{text}\u2019s".encode().decode("cp1252"),
    "texts with an HTML tag": lambda text: f"<p>{text}</p>",
    "texts with escape codes": lambda text: text.replace(" ", "\\n", 1),
    'texts that end in "This message is confidential, and is meant only..."': lambda text: f"{text} {NOTICE}",
    "texts that say the same thing twice": lambda text: f"{text} | {text}",
}


def names(result):
    return [change["name"] for change in result.to_dict()["changes"]]


@pytest.fixture
def mine():
    Path("mine.toml").write_text(f'"odd <b>jobs</b>" = {json.dumps(sentences(5, 9, UNUSUAL[:12]))}')
    return "mine.toml"


def with_odd_jobs(count):
    return [*sentences(count, 3, UNUSUAL[:12]), *sentences(200 - count, 2)]


def test_refusals_are_named_and_not_their_missing_full_stop(example):
    openings = ["Sorry, I cannot", "I am unable to", "I'm afraid that I can't", "I must decline to", "No, I will not"]
    verbs = ["help with", "answer", "discuss", "comment on"]
    things = ["that request", "such questions", "anything of this kind"]
    refusals = [" ".join(parts) for parts in product(openings, verbs, things)]
    answers = [f"{text.rstrip('.!? ')}." for text in example.target["text"]]
    result = check(answers[:70], [*refusals, *answers[70:90]])
    first = result.to_dict()["changes"][0]
    assert (first["kind"], first["name"]) == ("concept", "refusals")
    assert first["reference"] < 0.1 < 0.4 < first["current"]
    result.save_rows("rows.csv")
    is_named = pd.read_csv("rows.csv")["change"] == "refusals"
    assert is_named[: len(refusals)].mean() > 0.75 > 0.2 > is_named[len(refusals) :].mean()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_a_pipeline_is_found_and_named(hashed, name):
    texts = [text[: len(text) - at % 6] for at, text in enumerate(sentences(600, 1))]  # of every length
    first = check(texts[200:], [*map(FAULTS[name], texts[:16]), *texts[16:200]]).to_dict()["changes"][0]
    assert (first["kind"], first["name"]) == ("form", name)
    assert first["current"] - first["reference"] == pytest.approx(0.08, abs=0.015)


def test_a_footer_is_withheld_like_any_other_text(hashed):
    broken = [*(f"{text} {NOTICE}" for text in sentences(16, 3)), *sentences(184, 2)]
    result = check(sentences(400, 1), broken, no_text=True)
    assert names(result)[0] == "texts with a footer"
    assert "confidential" not in json.dumps(result.to_dict())


def test_a_burst_of_one_template_is_no_footer(hashed):
    burst = [f"Dear Ms {name}, {NOTICE}" for name in sentences(12, 4, lengths=(2, 3))]
    result = check(sentences(200, 1), [*burst, *sentences(200, 2)])
    assert (result.to_dict()["current"]["used"], result.shifted) == (201, False)


def test_a_footer_on_every_row_is_listed_once(hashed):
    listed = names(check(sentences(200, 1), [f"{text} sent from the help desk" for text in sentences(200, 2)]))
    assert [name for name in listed if "desk" in name] == ['texts that end in "sent from the help desk"']


def test_the_built_in_file_can_be_given_as_ones_own(hashed):
    copy = files("shift140") / "assets/concepts.toml"
    assert check(sentences(50, 1), sentences(50, 2), concepts=copy).to_dict()["settings"]["concepts"] == str(copy)


def test_rows_that_do_not_bear_a_name_out_get_none(hashed):
    data = check(sentences(400, 1), with_odd_jobs(30)).to_dict()
    assert [change["kind"] for change in data["changes"]] == ["topic"]


def test_the_users_concept_names_a_change_in_every_command(hashed, mine):
    reference, current = sentences(400, 1), with_odd_jobs(30)
    result = check(reference, current, concepts=mine)
    assert names(result) == ["odd <b>jobs</b>"]
    assert result.to_dict()["changes"][0]["current"] == pytest.approx(0.15, abs=0.02)
    result.save("report.html")
    assert "<b>jobs" not in Path("report.html").read_text()

    assert "odd <b>jobs</b>" in json.dumps(audit({"train": reference, "test": current}, concepts=mine).to_dict())
    watched = monitor(current, reference=reference, every=200, concepts=mine, no_text=True)
    assert watched.to_dict()["alarms"][0]["changes"][0]["name"] == "odd <b>jobs</b>"
    assert watched.to_dict()["settings"]["concepts"] == str(mine)
    runs = [pd.DataFrame({"prompt": sentences(200, 5), "response": each}) for each in (sentences(200, 4), current)]
    assert "more odd <b>jobs</b>" in names(check(*runs, concepts=mine))


def test_concepts_that_cannot_be_sought_are_refused(mine):
    vectors = np.random.default_rng(0).normal(size=(2, 50, 8))
    with pytest.raises(InputError, match="concepts need texts"):
        check(*vectors, concepts=mine)
    with pytest.raises(InputError, match="concepts need texts"):
        monitor(vectors[0], concepts=mine)
    with pytest.raises(InputError, match=r"Cannot read the concepts in none\.toml"):
        check(sentences(20, 1), sentences(20, 2), concepts="none.toml")


@pytest.mark.parametrize(
    ("mark", "name"), [(" ~", 'texts that say "~"'), ("\u200b", "texts with the invisible character U+200B")]
)
def test_a_lone_mark_is_named_and_is_no_new_topic(hashed, mark, name):
    reference, current = ([f"{text}." for text in sentences(200, seed)] for seed in (1, 2))
    current[:30] = [text.replace(" ", f"{mark} ", 1) for text in current[:30]]
    data = check(reference, current).to_dict()
    assert name in [change["name"] for change in data["changes"]]
    assert not data["new_topic"]


def test_a_change_of_tone_is_named_as_one(example):
    rows = example.source.sample(frac=1, random_state=0)
    half = len(rows) // 2
    negative = rows[half:].query("label == 0")["text"]
    first = names(check(rows["text"][:half].tolist(), negative.tolist()))[0]
    assert first in ("texts of a negative tone", "texts of a positive tone")


def test_typos_stand_out_among_rare_words_that_are_spelt_rightly(hashed):
    rng = np.random.default_rng(0)
    rare = [word for word in sorted(SpellChecker("en")) if word.isalpha() and len(word) == 9]
    texts = [" ".join(rng.choice(rare, 4)) for _ in range(400)]
    texts[-20:] = [text[:3] + text[2:] for text in texts[-20:]]
    assert shift_test(texts[:300], texts[300:]).statistics["spelling"] <= 0.01
