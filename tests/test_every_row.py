"""`--max-rows all` finds what a sample cannot, with no more false alarms; and the fast model works everywhere."""

import json

import numpy as np
import pytest
from made_up import UNUSUAL, sentences

import shift140
from shift140 import InputError

WIDTH = 64


def test_a_rare_topic_is_found_named_and_scored_only_with_every_row(hashed, monkeypatch):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 100)
    monkeypatch.setattr("shift140.detect.full_scan._CELL", 1500)
    reference, current = sentences(2000, 1), sentences(40, 2, UNUSUAL[:10]) + sentences(1960, 3)
    assert not shift140.check(reference, current, max_rows=100).shifted
    data = (result := shift140.check(reference, current, max_rows="all")).to_dict()
    assert data["p_value"] < 1e-4
    assert (data["reference"]["used"], data["settings"]["all_rows"]) == (2000, True)
    change = data["changes"][0]
    assert change["reference"] < 0.002 < 0.012 < change["current"] < 0.025
    assert set(change["words"][0].split()) <= set(UNUSUAL)
    assert np.median(result.scores[:40]) > np.quantile(result.scores[40:], 0.95)


def test_with_copies_and_bursts_of_near_copies_it_alarms_no_more_than_alpha(monkeypatch):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 30)
    monkeypatch.setattr("shift140.detect.full_scan._CELL", 300)

    def side(rng):
        rows = rng.normal(size=(200, 24)).repeat(np.where(np.arange(200) < 4, 30, 1), axis=0)
        return rows + (rng.random((len(rows), 1)) < 0.5) * rng.normal(0, 0.01, rows.shape)

    tests = [
        shift140.shift_test(side(rng), side(rng), max_rows="all") for rng in map(np.random.default_rng, range(100))
    ]
    assert sum(test.p_value <= 0.05 for test in tests) <= 10
    assert 0.35 < np.mean([test.statistics["every cell"] for test in tests]) < 0.65


def test_a_template_that_fills_a_cell_counts_once(hashed, monkeypatch):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 100)
    monkeypatch.setattr("shift140.detect.full_scan._CELL", 500)
    burst = [f"WIN a free prize now, just call our number and quote the code {code}" for code in range(1000, 1100)]
    test = shift140.shift_test(sentences(1000, 1), sentences(1000, 2) + burst, max_rows="all")
    assert (test.used, test.statistics["every cluster"] > 0.05) == ((1000, 1001), True)


@pytest.mark.parametrize("n_current", [1000, 50])
def test_a_burst_of_vectors_that_fills_several_cells_counts_once(monkeypatch, n_current):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 100)
    monkeypatch.setattr("shift140.detect.full_scan._CELL", 300)
    rng = np.random.default_rng(0)
    reference, current, burst = np.split(rng.normal(size=(1700 + n_current, 32)), [1000, -700])
    test = shift140.shift_test(reference, np.vstack([current, burst[0] + 0.01 * burst]), max_rows="all")
    assert (test.used, test.p_value > 0.05) == ((1000, n_current + 1), True)
    assert "Rows left out as near copies of others: 699." in test.warnings
    assert any(each.startswith(f"All {1001 + n_current:,} distinct rows") for each in test.warnings)


@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e20, 0), (1, 1e9)])
def test_the_census_does_not_depend_on_the_vectors_scale(monkeypatch, scale, offset):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 100)
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 24))
    current[:40] = 1.5 + 0.6 * current[:40]
    test = shift140.shift_test(scale * reference + offset, scale * current + offset, max_rows="all")
    assert test.statistics["every cluster"] < 1e-5


def test_a_few_wild_vectors_hide_no_rare_topic(monkeypatch):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 100)
    reference, current = np.random.default_rng(0).normal(size=(2, 1000, 24))
    current[:40] = 1.5 + 0.6 * current[:40]
    reference[-8:] *= 1e6
    assert shift140.shift_test(reference, current, max_rows="all").statistics["every cluster"] < 1e-5


def test_a_rare_topic_is_listed_beside_a_broad_change_and_a_repeated_text(hashed, monkeypatch):
    monkeypatch.setattr("shift140.flows.options._DEFAULT_MAX_ROWS", 40)
    current = sentences(30, 2, UNUSUAL[:10]) + sentences(1970, 3) + ["out of office"] * 900
    changes = shift140.check(sentences(2000, 1), [*map(str.upper, current)], max_rows="all").to_dict()["changes"]
    assert {"form", "repeat"} <= {change["kind"] for change in changes}
    assert any(change["kind"] == "topic" and set(change["words"][0].split()) <= set(UNUSUAL) for change in changes)


def test_all_changes_nothing_for_a_small_input(run):
    usual, whole = (
        json.loads(run(sentences(40, 1), sentences(40, 2), "--json", *more)[1]) for more in ([], ["--max-rows", "all"])
    )
    assert usual["statistics"] == whole["statistics"]
    assert run(["a"], ["b"], "--max-rows", "most")[0] == 2


def test_the_fast_model_embeds_checks_and_is_found_again(call, example, tmp_path):
    example.source.to_csv(source := tmp_path / "p.csv")
    assert call("embed", source, "--out", tmp_path / "vectors", "--model", "fast")[0] == 0
    data = shift140.check(tmp_path / "vectors", example.target["text"]).to_dict()
    assert (data["verdict"], data["settings"]["model"]) == ("shift", "fast")
    with pytest.raises(InputError, match="no layers"):
        shift140.embed(["a"], model="fast", layer=2)

    advice = shift140.advise(
        source, example.target["text"], label_column="label", model="fast", out=tmp_path / "advice"
    )
    assert shift140.load_model(tmp_path / "advice").predict(["what a day"]) == advice.model.predict(["what a day"])
