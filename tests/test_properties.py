"""What must hold of any texts: the reader's round trip, the views of a dataset, and what the test ignores."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shift140 import shift_test
from shift140.encode.stored import Encoding
from shift140.flows.check import run_check
from shift140.flows.options import Options
from shift140.inputs import dataset as dataset_module
from shift140.inputs.reading import ReadOptions, read

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)

AWKWARD = st.sampled_from([*",;|\t\"'\\ \n\r#=é€\x85\u2028😀", "\r\n", "null", "NA", "text"])
PRINTABLE = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=4)
PIECES = st.lists(AWKWARD | PRINTABLE, max_size=5).map("".join)
TEXTS = st.lists(st.builds("{}some words{}".format, PIECES, PIECES), min_size=1, max_size=20)


@settings(seeded, max_examples=150)
@given(
    texts=TEXTS,
    columns=st.lists(st.sampled_from(["id", "label"]), unique=True).flatmap(
        lambda some: st.permutations(["text", *some])
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_texts_are_read_back_as_written(tmp_path, texts, columns, separator, quoting, encoding):
    frame = pd.DataFrame(dict.fromkeys(columns, 7) | {"text": texts})
    frame.to_csv(
        tmp_path / "a.csv", index=False, sep=separator, quoting=quoting, lineterminator="\r\n", encoding=encoding
    )
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, force_ascii=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, *tmp_path.glob("a.*")):
        assert read(source, "reference").texts() == texts


ROWS = st.lists(st.tuples(st.text("ab \n", max_size=3), st.sampled_from(["x", "y", None])), max_size=12)


@settings(seeded, max_examples=150)
@given(rows=ROWS, data=st.data())
def test_a_view_holds_the_rows_that_a_frame_would(rows, data):
    frame = pd.DataFrame([("some words", "x"), *rows], columns=["text", "kind"], dtype=object)
    whole = read(frame, "reference", ReadOptions(["text"], required=["kind"]))
    view = whole = replace(
        whole, labels=np.arange(len(frame)), groups=np.arange(len(frame)), probabilities={"p": np.arange(len(frame))}
    )
    for _ in range(2):
        indices = st.permutations(range(len(view))).flatmap(
            lambda order: st.slices(len(order)).map(lambda part: order[part])
        )
        mask = st.lists(st.booleans(), min_size=len(view), max_size=len(view)).map(lambda flags: np.array(flags, bool))
        chosen = data.draw(st.slices(len(view)) | mask | indices.map(lambda some: np.array(some, int)))
        view, frame = view.take(chosen), frame.iloc[chosen]

    assert view.texts() == [text if text.strip() else "" for text in frame["text"]] == whole.at(frame.index).texts()
    assert view.is_filled.tolist() == [bool(text.strip()) for text in frame["text"]]
    for cells in (view.positions, view.labels, view.groups, view.probabilities["p"]):
        assert (cells.tolist(), cells.flags.writeable) == (frame.index.tolist(), False)
    kinds = dict.fromkeys(frame["kind"])
    expected = [(kind, [at for at, each in frame["kind"].items() if each == kind]) for kind in kinds]
    assert [(kind, rows.positions.tolist()) for kind, rows in view.by("kind").items()] == expected


WORDS = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghijklmnopqrst"), (400, 5))]


def sentences(rng, count):
    return [" ".join(rng.choice(WORDS, rng.integers(8, 16))) for _ in range(count)]


SIZES = {"seed": st.integers(0, 2**32), "sizes": st.tuples(st.integers(1, 30), st.integers(1, 30))}


@settings(seeded, max_examples=25)
@given(**SIZES, n_groups=st.integers(2, 60), max_rows=st.integers(10, 40))
def test_the_order_of_rows_changes_nothing(hashed, seed, sizes, n_groups, max_rows):
    rng = np.random.default_rng(seed)
    texts = [*sentences(rng, 40), "", " "]
    sides = [
        pd.DataFrame(
            {"text": [texts[0], *rng.choice(texts, size)], "group": rng.choice([*range(n_groups), None], size + 1)}
        )
        for size in sizes
    ]

    def tested(first, second):
        groups = {"groups": first["group"], "current_groups": second["group"]}
        return shift_test(first["text"], second["text"], **groups, max_rows=max_rows, permutations=39, effect=True)

    assert tested(*sides) == tested(*(side.sample(frac=1, random_state=rng) for side in sides))


@settings(seeded, max_examples=25)
@given(**SIZES, retell=st.sampled_from([str, str.upper, "{} ".format, "{}!!".format]))
def test_copies_add_no_rows_to_the_test(hashed, seed, sizes, retell):
    rng = np.random.default_rng(seed)
    sides = [sentences(rng, size) for size in sizes]
    copied = ([*side, *map(retell, rng.choice(side, rng.integers(2 * len(side))).tolist())] for side in sides)
    assert shift_test(*copied, permutations=19).used == shift_test(*sides, permutations=19).used == sizes


@settings(seeded, max_examples=10)
@given(seed=st.integers(0, 2**32), times=st.integers(2, 30))
def test_exact_copies_move_the_p_value_only_as_other_shuffles_would(seed, times):
    reference, current = np.random.default_rng(seed).normal(size=(2, 20, 4))
    plain, copied = shift_test(reference, current), shift_test(reference, np.repeat(current, times, axis=0))
    margin = 0.28  # four standard errors of a test that stops at 99 shuffles
    assert copied.statistics["mean vector"] == pytest.approx(plain.statistics["mean vector"], abs=margin)


def test_a_reference_is_hashed_once_and_is_not_changed_by_a_check(hashed, monkeypatch):
    rng = np.random.default_rng(0)
    seen = []
    masked = dataset_module.mask_links
    monkeypatch.setattr(dataset_module, "mask_links", lambda text: seen.append(text) or masked(text))
    reference, stream = read(sentences(rng, 40), "reference"), read(sentences(rng, 60), "current")
    first, second, again = (
        run_check(reference, stream.take(slice(start, start + 30)), Encoding(), Options()).findings
        for start in (0, 30, 0)
    )
    assert first == again != second
    assert sorted(seen) == sorted(reference.texts() + stream.texts())
