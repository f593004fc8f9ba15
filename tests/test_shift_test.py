"""The shift test finds what is planted, stays quiet without it, and refuses what it cannot use."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from shift140 import InputError, check, shift_test
from shift140.detect import sample
from shift140.encode.encoder import Encoder

VOCABULARY = np.array([*map("".join, np.random.default_rng(0).choice(list("abcdefghijklmnopqrst"), (400, 5)))])


def sentences(rng, count, words=VOCABULARY):
    return [" ".join(rng.choice(words, rng.integers(8, 16))) for _ in range(count)]


def with_near_copies(rng, count):
    return [f"{text} {rng.choice(VOCABULARY)}" for text in sentences(rng, count) for _ in range(rng.integers(1, 6))]


def grouped(rng, sizes, prefix):
    ids = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(sizes), 8))[ids] + rng.normal(size=(len(ids), 8)), [f"{prefix}{id_}" for id_ in ids]


def group_arguments(first, second):
    return {"reference": first[0], "groups": first[1], "current": second[0], "current_groups": second[1]}


def shared_groups(rng):
    vectors, ids = grouped(rng, rng.integers(1, 12, 60), "")
    is_current, ids = rng.random(len(ids)) < 0.25, np.array(ids)
    return group_arguments((vectors[~is_current], ids[~is_current]), (vectors[is_current], ids[is_current]))


def repeats_on_both_sides(rng):
    distinct = rng.normal(size=(60, 8))
    return {"reference": rng.choice(distinct, 150), "current": rng.choice(distinct, 40)}


def telling_groups(rng, count, prefix):
    """Groups whose size shows in their vectors."""
    sizes = rng.choice([1, 20], count)
    vectors, ids = grouped(rng, sizes, prefix)
    return vectors + np.repeat(sizes, sizes)[:, None] / 4, ids


def bursts(rng, count):
    """Vectors of which one kind comes in bursts of near copies."""
    sizes = rng.choice([1, 10], count)
    vectors = np.repeat(rng.normal(size=(count, 24)) + sizes[:, None] / 5, sizes, axis=0)
    return vectors + rng.normal(0, 0.01, vectors.shape)


NO_SHIFT = {
    "ten a side": lambda rng: {"reference": rng.normal(size=(10, 8)), "current": rng.normal(size=(10, 8))},
    "sampled bursts": lambda rng: {"reference": bursts(rng, 60), "current": bursts(rng, 20), "max_rows": 20},
    "sampled groups": lambda rng: (
        group_arguments(telling_groups(rng, 200, "a"), telling_groups(rng, 20, "b")) | {"max_rows": 20}
    ),
    "repeats on both sides": repeats_on_both_sides,
    "near copies": lambda rng: {"reference": with_near_copies(rng, 20), "current": with_near_copies(rng, 12)},
    "groups": lambda rng: group_arguments(*(grouped(rng, rng.integers(1, 20, 12), side) for side in "ab")),
    "groups of two sizes": lambda rng: group_arguments(grouped(rng, [20] * 40, "a"), grouped(rng, [1] * 10, "b")),
    "groups on both sides": shared_groups,
}


@pytest.mark.parametrize("case", NO_SHIFT)
def test_p_is_uniform_without_a_shift(hashed, case):
    rng = np.random.default_rng(0)
    p_values = np.array([shift_test(**NO_SHIFT[case](rng), permutations=39).p_value for _ in range(360)])
    assert 0 < p_values.min() < p_values.max() <= 1
    for alpha in (0.05, 0.5):
        assert stats.binomtest(np.count_nonzero(p_values <= alpha), len(p_values), alpha).pvalue > 0.005


def test_tied_vectors_do_not_reveal_the_sampled_side(monkeypatch):
    monkeypatch.setattr(Encoder, "embed", lambda _, texts: np.ones((len(texts), 4)))
    rng = np.random.default_rng(0)
    results = [shift_test(sentences(rng, 400), sentences(rng, 30), max_rows=30, permutations=39) for _ in range(10)]
    assert sum(result.statistics["clusters"] <= 0.05 for result in results) <= 2


def test_near_copies_in_a_sample_bring_a_warning(monkeypatch):
    monkeypatch.setattr(sample, "SEARCHED_ROWS", 50)
    rng = np.random.default_rng(0)
    assert "sought in a sample" in shift_test(bursts(rng, 60), bursts(rng, 20), max_rows=20).warnings[-1]


@pytest.mark.parametrize("gap", [1, 8, 1e4])
def test_a_large_shift_is_not_taken_for_near_copies(gap):
    reference, current = np.random.default_rng(0).normal(size=(2, 50, 64))
    result = shift_test(reference, current + gap)
    assert (result.p_value, result.used) == (0.001, (50, 50))


def test_a_long_shared_frame_does_not_make_copies(hashed):
    rng = np.random.default_rng(0)
    frame = " ".join(sentences(rng, 10)) + " &#" + "1" * 5000 + ";"
    sides = ([f"{frame} {text} {frame}" for text in sentences(rng, 10)] for _ in range(2))
    assert shift_test(*sides).used == (10, 10)


def test_the_order_of_grouped_vectors_changes_nothing():
    arguments = shared_groups(np.random.default_rng(0))
    assert shift_test(**{name: rows[::-1] for name, rows in arguments.items()}) == shift_test(**arguments)


def test_undeclared_groups_raise_false_alarms():
    rng = np.random.default_rng(0)
    cases = [NO_SHIFT["groups"](rng) for _ in range(10)]
    assert sum(shift_test(case["reference"], case["current"], permutations=39).p_value <= 0.05 for case in cases) > 5


def test_a_shift_between_groups_is_found():
    rng = np.random.default_rng(0)
    reference, (vectors, ids) = (grouped(rng, [10] * 12, side) for side in "ab")
    assert shift_test(**group_arguments(reference, (vectors + 1, ids))).p_value <= 0.01


@pytest.mark.parametrize(
    ("statistic", "change"),
    [
        ("surface form", lambda text: f"{text} "),
        ("words", lambda text: f"{text} zebra"),
        ("shapes", lambda text: text.replace(" ", " , ", 1)),
        ("spelling", lambda text: " ".join(word[::-1] + text[0] for word in text.split())),
    ],
)
def test_a_change_in_a_few_rows_is_found_by_its_statistic(hashed, statistic, change):
    rng = np.random.default_rng(0)
    reference, current = sentences(rng, 400), sentences(rng, 60)
    assert shift_test(reference, current).p_value > 0.05
    result = shift_test(reference, [*map(change, current[:10]), *current[10:]])
    assert result.statistics[statistic] == result.p_value == 0.001


def test_the_model_tells_the_examples_two_sets_apart(example):
    result = shift_test(example.source["text"], example.target["text"])
    assert result.p_value == result.statistics["mean vector"] == 0.001


def test_row_order_index_and_blanks_change_nothing(hashed):
    rng = np.random.default_rng(0)
    reference, current = with_near_copies(rng, 40), with_near_copies(rng, 20)
    current += reference[:10]
    plain = shift_test(reference, current, max_rows=50)
    shuffled = pd.Series([*reference, None, np.nan, pd.NA, "", "  "]).sample(frac=1, random_state=0)
    messy = shift_test(shuffled, reversed(current), max_rows=50)
    assert (messy.p_value, messy.statistics, messy.used) == (plain.p_value, plain.statistics, plain.used)
    assert messy.warnings == ["Blank rows left out: 5 of the reference and 0 of the current set.", *plain.warnings]
    assert shift_test(reference, current, max_rows=50, seed=1).statistics != plain.statistics


def test_a_fresh_process_gives_the_same_result_without_torch():
    groups = {"groups": [*"abcde"] * 6, "current_groups": [*"fghij", None] * 5}
    call = f"shift140.shift_test(*numpy.random.default_rng(0).normal(size=(2, 30, 4)), **{groups})"
    script = f"import sys, numpy, shift140; print({call}); assert 'torch' not in sys.modules"
    fresh = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "p_value" in fresh
    assert fresh == f"{shift_test(*np.random.default_rng(0).normal(size=(2, 30, 4)), **groups)}\n"


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_vectors_does_not_matter(scale):
    reference, current = np.random.default_rng(0).normal(size=(2, 30, 4))
    moved, plain = shift_test(scale * (reference + 1e6), scale * (current + 1e6)), shift_test(reference, current)
    assert moved.statistics == pytest.approx(plain.statistics, abs=0.07)  # other shuffles: three standard errors


@pytest.mark.parametrize("other", ["ok", "bad"])
def test_one_distinct_text_a_side_says_so(hashed, other):
    result = shift_test(["ok"] * 50, [other] * 50)
    assert result.p_value == 1
    assert "copies" in result.warnings[0]
    assert "cannot be relied on to reach 0.05" in result.warnings[-1]


@pytest.mark.parametrize(("count", "warning"), [(1, "reach 0.05"), (3, "reach 0.05"), (8, "only a large shift")])
def test_few_rows_give_a_valid_p_and_a_warning(hashed, count, warning):
    rng = np.random.default_rng(0)
    result = shift_test(sentences(rng, count, VOCABULARY[:12]), sentences(rng, count, VOCABULARY[12:24]))
    assert (result.p_value <= 0.05) == (count == 8)
    assert warning in result.warnings[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": []}, "reference is empty"),
        ({"current": [None, " "]}, "current is empty or all blank"),
        ({"reference": "train.csv"}, "not a str"),
        ({"reference": pd.DataFrame({"text": ["a"]})}, "not a DataFrame"),
        ({"reference": ["a", 7]}, r"reference\[1\] is 7"),
        ({"reference": ["a", "b"]}, "texts and the other only vectors"),
        ({"reference": [["subject", "body"]]}, "one text or one vector"),
        ({"reference": [[1, 2], [3]]}, "one length"),
        ({"current": [[1, 2], [3, np.nan]]}, r"current\[1\] holds NaN"),
        ({"current": np.eye(3)}, "2 and 3 dimensions"),
        ({"groups": [1, 2]}, "both groups and current_groups"),
        ({"groups": [1], "current_groups": [1, 2]}, "1 ids for 2 rows"),
        ({"permutations": 5}, "at least 19"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        shift_test(**{"reference": np.eye(2), "current": np.eye(2)} | arguments)


@pytest.mark.parametrize("n_wild", [1, 40])
@pytest.mark.parametrize("wild", [1e3, -9999, 1e30])
def test_a_few_wild_vectors_hide_no_shift(wild, n_wild):
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 32))
    current[:, 0] += 0.6
    reference[:n_wild] *= wild
    current[:n_wild] *= wild
    result = shift_test(reference, current, effect=True)
    assert result.p_value < 0.01
    assert 0.6 < result.effect.auc < 0.7  # the best is 0.66


def test_wild_vectors_on_one_side_are_a_shift():
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 32))
    current[:30] *= 1e6
    assert shift_test(reference, current).p_value < 0.01


@pytest.mark.parametrize("n_filled", [30, 150])
def test_rows_with_a_fill_value_are_a_shift_and_no_copies(n_filled):
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 32))
    current[:n_filled, 0] = -9999
    result = shift_test(reference, current)
    assert result.used == (1000, 1000)
    assert result.p_value < 0.01


def test_wild_vectors_that_grow_wilder_are_a_shift():
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 32))
    reference[:80] *= 20
    current[:80] *= 2000
    assert shift_test(reference, current).p_value < 0.05


@pytest.mark.parametrize(("n_rows", "scale"), [(1000, 100), (1000, 0.01), (150, 0.01)])
def test_vectors_that_collapse_into_near_copies_get_no_all_clear(n_rows, scale):
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 32))
    current[:n_rows] *= scale
    assert "shift" in check(reference, current).to_dict()["problems"]


def test_collapsed_vectors_are_blamed_on_their_scale():
    reference, current = np.random.default_rng(0).normal(size=(2, 300, 32))
    summary = " ".join(check(reference, 100 * current).to_dict()["summary"])
    assert "Vectors nearly the same as reference row" in summary
    assert "scaled" in summary


@pytest.mark.parametrize("size", [10, 1000])
def test_a_burst_of_wild_near_copies_counts_once(size):
    rng = np.random.default_rng(0)
    reference, current = rng.normal(size=(2, 1000, 32))
    current[:30] = size * current[0] + rng.normal(0, 1e-3, (30, 32))
    assert shift_test(reference, current).used == (1000, 971)


@pytest.mark.parametrize("n_reference", [100, 1000, 1900])
@pytest.mark.parametrize("n_classes", [20, 500])
def test_vectors_in_tight_classes_are_no_leak(n_classes, n_reference):
    rng = np.random.default_rng(0)
    vectors = rng.choice(rng.normal(size=(n_classes, 64)), 2000) + rng.normal(0, 0.1, (2000, 64))
    assert check(vectors[:n_reference], vectors[n_reference:]).to_dict()["leakage"]["near_copies"] == 0


@pytest.mark.parametrize(("n_rows", "n_leaked", "n_times"), [(300, 200, 2), (40, 8, 1)])
def test_a_leak_that_cannot_be_told_from_tight_classes_is_not_examined(n_rows, n_leaked, n_times):
    rng = np.random.default_rng(0)
    originals, current = rng.normal(size=(2, n_rows, 64))
    reference = originals.repeat(n_times, axis=0) + rng.normal(0, 0.02, (n_rows * n_times, 64))
    current[:n_leaked] = originals[:n_leaked]
    data = check(reference, current, alpha=0.01).to_dict()
    assert (data["outcome"], data["leakage"]["undecided"]) == ("not examined", n_leaked)
    assert "may be copies" in data["not_examined"]["leakage"]
    assert "may be copies" in " ".join(data["summary"])


def test_many_small_bursts_on_one_side_get_no_plain_all_clear():
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 32))
    current[:180] = current[:6].repeat(30, axis=0)
    assert "repeats went from 0% to 17%" in check(reference, current).to_dict()["summary"][0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("kind", "fill"), [(np.float32, np.finfo(np.float32).min), (np.float64, 1e99)])
def test_the_largest_fill_values_make_no_copies(kind, fill):
    reference, current = np.random.default_rng(0).normal(0, 0.001, (2, 500, 32)).astype(kind)
    current[:20, 0] = fill
    result = shift_test(reference, current)
    assert (result.used, result.p_value < 0.01) == ((500, 500), True)


def test_vectors_that_were_embedded_twice_are_a_leak():
    rng = np.random.default_rng(0)
    reference, current = rng.normal(size=(2, 500, 64))
    current[:100] = reference[:100] + rng.normal(0, 0.05, (100, 64))
    data = check(reference, current).to_dict()
    assert (data["leakage"]["near_copies"], [*data["problems"]]) == (100, ["leakage"])
