"""Test items inside longer documents, and reworded ones, are found with their place, by an audit and by a check."""

import gzip
import json
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from made_up import sentences
from sklearn.feature_extraction.text import HashingVectorizer

from shift140 import InputError, audit, check
from shift140.detect.containment import SeedIndex, Words, find_contained

pytestmark = pytest.mark.usefixtures("here", "hashed", "few_shuffles")
WIDTH = 512
ITEMS = sentences(60, 1, lengths=(12, 20))
FILLER = [". ".join(sentences(8, 100 + at)) + "." for at in range(80)]


def documents(planted):
    """The first documents each hold one text."""
    inside = [f"{FILLER[at]} {text}. {FILLER[-1 - at]}" for at, text in enumerate(planted)]
    return inside + FILLER[len(inside) : 40]


def reworded(text):
    return " ".join(np.random.default_rng(0).permutation(text.split()))


def leaks(result, kind):
    return [leak for leak in result.to_dict()["leaks"] if leak["kind"] == kind]


def both_audits(items, corpus, **options):
    return audit({"train": corpus, "test": items}, **options), audit({"test": items}, corpus=corpus, **options)


FORMATS = {
    "word for word": str,
    "capitals": str.upper,
    "wrapped and quoted": lambda text: textwrap.indent(textwrap.fill(text, 30), "> "),
    "markup": lambda text: " ".join(f"<b>{word}</b>,&nbsp;" for word in text.split()),
    "hyphens lost": lambda text: text.replace(" ", "", 3),
}


@pytest.mark.parametrize("name", FORMATS)
def test_an_item_inside_a_document_is_found_with_its_place(name):
    planted = [FORMATS[name](text) for text in ITEMS[:5]]
    corpus = documents(planted)
    for result in both_audits(ITEMS, corpus):
        found = leaks(result, "contained")
        assert [(leak["position"], leak["other_position"]) for leak in found] == [(at, at) for at in range(5)]
        for leak, text in zip(found, planted, strict=True):
            matched = corpus[leak["other_position"]][leak["other_start"] : leak["other_end"]]
            assert matched in text
            assert len(matched) >= len(text) - len("> <b></b>,&nbsp;")
        assert "contained copy" in result.problems["leakage"]
    assert check(corpus, ITEMS).to_dict()["leakage"]["contained"] == 5


def test_a_training_row_inside_a_test_document_is_found_too():
    for result in both_audits(documents(ITEMS[:3]), ITEMS):
        assert [(leak["position"], leak["other_position"]) for leak in leaks(result, "contained")] == [
            (at, at) for at in range(3)
        ]


@seed(0)
@settings(max_examples=60, deadline=None)
@given(st.text(max_size=60), st.text(max_size=60), st.integers(0, len(ITEMS) - 1))
def test_whatever_surrounds_an_item_its_place_is_exact(before, after, at):
    document = f"{before}\n{ITEMS[at]}\n{after}"
    found = find_contained(SeedIndex(ITEMS), Words(["", after, document]), 0.75)
    ((item, row, start, end),) = found[["item", "row", "other_start", "other_end"]].to_numpy()
    assert (item, row, document[start:end]) == (at, 2, ITEMS[at])


def test_an_instruction_that_the_items_share_is_no_leak_and_hides_none():
    instruction = " ".join(sentences(6, 7))
    items = [f"{instruction}\n\n\n{text}" for text in ITEMS]
    for result in both_audits(items, documents([instruction, ITEMS[9]])):
        assert [(leak["position"], leak["other_position"]) for leak in leaks(result, "contained")] == [(9, 1)]


def test_a_licence_that_heads_many_training_rows_is_no_leak():
    licence = " ".join(sentences(6, 7))
    for result in both_audits(documents([licence]), [f"{licence} {text}" for text in ITEMS]):
        assert not leaks(result, "contained")


@pytest.mark.parametrize("wrap", [list, documents])
def test_rewordings_trip_the_gate_and_are_removed_only_on_request(wrap):
    corpus = wrap([*map(reworded, ITEMS[:20]), *sentences(20, 2)])
    for result in both_audits(ITEMS, corpus):
        assert [leak["position"] for leak in leaks(result, "reworded")] == list(range(20))
        assert "likely rewording" in result.problems["leakage"]
    checked = check(corpus, ITEMS)
    assert (checked.to_dict()["leakage"]["reworded"], "leakage" in checked.problems) == (20, True)
    for kinds, n_removed in (("exact", 0), ("reworded", 20)):
        splits = {"train": pd.DataFrame({"text": corpus}), "test": pd.DataFrame({"text": ITEMS})}
        assert audit(splits, clean=kinds, remove=kinds).to_dict()["clean"]["removed"]["train"] == n_removed


def test_repeats_in_the_corpus_hide_no_rewording():
    corpus = [*map(reworded, ITEMS[:20]), *sentences(20, 2)] * 12
    assert len(leaks(audit(ITEMS, corpus=corpus), "reworded")) == 20


def test_every_string_of_a_corpus_is_read_and_named():
    rows = [{"title": text} for text in sentences(1100, 2)]
    rows += [{"title": "A page", "page": {"body": documents(ITEMS[:1])[0]}}]
    rows += [{"chosen": [{"role": "user", "content": "Why not?"}, {"role": "assistant", "content": FILLER[0]}]}]
    Path("corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = audit([ITEMS[0], "why not?"], corpus="corpus.jsonl", embed_mb=0).to_dict()["leaks"]
    places = [(leak["other_position"], leak["other_column"], leak["other_start"]) for leak in found]
    assert places == [(1100, "page.body", len(FILLER[0]) + 1), (1101, "chosen.content", None)]


def test_a_question_is_found_without_its_answer_and_around_an_instruction():
    pairs = pd.DataFrame({"question": ITEMS, "answer": sentences(60, 5, lengths=(12, 20))})
    found = audit(pairs, corpus=documents(ITEMS[:5]), embed_mb=0, text_column=["question", "answer"])
    assert len(leaks(found, "contained")) == 5
    items = [f"{first}. {' '.join(sentences(6, 7))}. {last}" for first, last in pairs.to_numpy()]
    assert len(leaks(audit(items, corpus=documents(items[:5]), embed_mb=0), "contained")) == 5


def test_an_item_is_not_stitched_from_scattered_lines():
    words = ITEMS[0].split()
    Path("lines.txt").write_text("\n".join([" ".join(words[:9]), *sentences(2, 3), " ".join(words[4:]), *FILLER]))
    assert not audit(ITEMS, corpus="lines.txt", embed_mb=0, threshold=0.9).to_dict()["leaks"]


def test_more_samples_of_the_same_items_do_not_narrow_the_interval():
    items = pd.DataFrame({"text": ITEMS, "mark": [0, 1] * 30})
    once, often = (audit(pd.concat([items] * n), corpus=FILLER, embed_mb=0, score_column="mark") for n in (1, 10))
    assert once.to_dict()["scores"][0]["interval"] == pytest.approx(often.to_dict()["scores"][0]["interval"])


def test_a_check_finds_rewordings_by_stored_vectors():
    def stored(texts):
        return pd.DataFrame(
            {"text": texts, "vector": [*HashingVectorizer(n_features=WIDTH).transform(texts).toarray()]}
        )

    found = check(stored([*map(reworded, ITEMS[:20]), *sentences(60, 2)]), stored(ITEMS)).to_dict()["leakage"]
    assert (found["reworded"], found["is_beyond_chance"]) == (20, True)


def test_rows_that_all_mean_the_same_as_many_others_trip_no_gate():
    rng = np.random.default_rng(0)
    intents = [text.split() for text in sentences(40, 3, lengths=(14, 15))]
    train, test = ([" ".join(rng.permutation(words)[:9]) for words in intents * count] for count in (12, 4))
    assert not audit({"train": train, "test": test}).to_dict()["search"]["is_beyond_chance"]


def test_what_was_not_searched_is_said_with_its_cost():
    small, large = (audit({"test": [*ITEMS, "Why?"]}, corpus=FILLER * count, embed_mb=1) for count in (1, 400))
    assert small.to_dict()["searched"] == {"exact": 1, "contained": 1, "reworded": 1}
    assert large.to_dict()["searched"] == {"exact": 1, "contained": 1}
    summary = " ".join(large.to_dict()["summary"])
    assert "Rewordings were not sought. --embed-mb all would embed" in summary
    assert "under 8 words of their own: 1 row" in summary
    assert "clean bill" not in summary
    assert audit({"a": FILLER, "b": ITEMS}, threshold=1).to_dict()["searched"] == {"exact": 1}


def test_one_command_gives_the_gate_the_score_and_the_clean_items(call):
    Path("corpus").mkdir()
    rows = [{"id": at, "content": text} for at, text in enumerate(documents(ITEMS[:10]))]
    Path("corpus/web.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    pd.DataFrame({"prompt": [ITEMS[10].upper()], "id": [1]}).to_csv("corpus/prompts.csv", index=False)
    Path("book.txt").write_text(textwrap.fill(" ".join(documents([ITEMS[11]])), 40))
    pd.DataFrame({"question": ITEMS, "correct": ["pass"] * 12 + ["pass", "fail"] * 24}).to_csv("items.csv", index=False)
    options = ["--corpus", "corpus/*", "--corpus", "book.txt", "--score-column", "correct", "--fail-on", "leakage"]
    status, output, _ = call("audit", "items.csv", *options, "--clean", "clean", "--remove", "contained", "--json")
    found = json.loads(output)
    assert status == 1
    assert pd.read_csv("clean/items.csv")["question"].tolist() == ITEMS[12:]
    assert {key: found["scores"][0][key] for key in ("mean", "on_leaked", "without")} == {
        "mean": 0.6,
        "on_leaked": 1,
        "without": 0.5,
    }
    assert [Path(leak["other_part"]).name for leak in found["leaks"][9:]] == ["web.jsonl.gz", "prompts.csv", "book.txt"]
    line = Path("book.txt").read_text().splitlines()[found["leaks"][11]["other_position"]]
    assert ITEMS[11].startswith(line[found["leaks"][11]["other_start"] :])
    assert call("audit", "clean/items.csv", *options)[0] == 0


@pytest.mark.parametrize("no_text", [False, True])
def test_the_page_marks_the_matching_words_unless_no_text_is_wanted(no_text):
    for result in both_audits(ITEMS, documents([ITEMS[0], reworded(ITEMS[1])]), no_text=no_text):
        result.save("page.html")
        shown = Path("page.html").read_text() + json.dumps(result.to_dict())
        assert shown.count(f"«{ITEMS[0]}»") == (0 if no_text else 2)
        assert (ITEMS[1].split()[0] in shown) != no_text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"corpus": pd.DataFrame({"text": [" "]})}, "holds no text"),
        ({"corpus": FILLER, "score_column": "mark"}, "No split has a score"),
        ({"corpus": FILLER, "score_column": "note"}, "more than numbers"),
        ({"embed_mb": -1}, "embed_mb must be"),
        ({"engine": "ray"}, "give corpus too"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(InputError, match=message):
        audit(pd.DataFrame({"text": ITEMS, "note": "seen"}), **options)
