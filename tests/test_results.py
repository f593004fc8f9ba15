"""The committed run agrees with itself, and with the real data where `SHIFT140_DATA` names it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from shift140.encode.hardware import detect_hardware
from shift140.study.corpora.corpus import load_corpus
from shift140.study.runs.context import Run
from shift140.study.runs.experiments import make_split
from shift140.study.runs.pipeline import PENALTIES
from shift140.study.runs.profiles import DESIGNS, EXPERIMENTS, get_profile
from shift140.study.runs.store import Store, summarise

STORE = Store(Path(__file__).parents[1] / "results" / "cpu")


@pytest.fixture(scope="module")
def real_run():
    if os.environ.get("SHIFT140_DATA", "example") == "example":
        pytest.skip("SHIFT140_DATA does not name a copy of Sentiment140")
    return Run(get_profile("cpu"), load_corpus(), detect_hardware(), STORE)


def test_the_summary_is_that_of_the_stored_results():
    summary = pd.read_csv(STORE.folder / "summary.csv", index_col="experiment")
    assert summary.index.tolist() == list(EXPERIMENTS)
    np.testing.assert_allclose(summary, summarise(STORE.scores()), atol=0.0051)


@pytest.mark.parametrize("experiment", DESIGNS)
def test_accuracies_follow_from_predictions_and_the_test_set_picks_nothing(experiment):
    fits = [fit for result in STORE.load(experiment) for fit in (result, *result.get("variants", {}).values())]
    assert fits
    for fit in fits:
        parts = fit["parts"]
        assert fit["epoch"] - 1 == np.argmax(parts.get("validation", parts["train"])["accuracy"])
        for part in (parts[name] for name in parts if name != "train"):
            labels, *epochs = (
                np.frombuffer(digits.encode(), np.uint8) for digits in [part["labels"], *part["predictions"]]
            )
            np.testing.assert_allclose((labels == epochs).mean(axis=1), part["accuracy"], atol=1e-6)
        rows = [(source, row) for part in parts.values() for source, numbers in part["rows"].items() for row in numbers]
        assert len(rows) == len(set(rows))


def test_the_real_data_has_the_published_shape(real_run):
    assert len(real_run.corpus.p) == 1_600_000
    assert real_run.corpus.p["text"].nunique() == 1_581_466
    assert real_run.m["label"].value_counts().to_dict() == {0: 177, 1: 182}


@pytest.mark.parametrize("experiment", DESIGNS)
def test_todays_code_gives_the_stored_settings_rows_and_labels(real_run, experiment):
    assert real_run.done(experiment)
    result = STORE.load(experiment)[-1]
    for name, part in make_split(real_run, experiment, result["seed"]).items():
        stored = result["parts"][name]
        rows = [row for numbers in stored["rows"].values() for row in numbers]
        assert rows == part["row"].tolist()[: len(rows)]
        if name != "train":
            assert stored["labels"] == "".join(map(str, part["label"][: len(rows)]))


def test_the_recipes_table_is_that_of_the_stored_answers():
    table = pd.read_csv(STORE.folder / "recipes.csv", index_col="recipe")
    assert table.index.tolist() == list(get_profile("cpu").recipes.recipes())
    for name, row in table.iterrows():
        fits = STORE.load(name)
        assert len(fits) == row["seeds"]
        for column, part in [("p_accuracy", "held_out"), ("m_accuracy", "test")]:
            scored = [(fit["parts"][part], fit["epoch"] - 1) for fit in fits]
            right = [np.equal([*each["labels"]], [*each["predictions"][epoch]]) for each, epoch in scored]
            assert row[column] == pytest.approx(100 * np.mean(right), abs=0.01)


def test_the_ppo_table_is_that_of_the_stored_samples_and_ppo_raised_the_judge():
    table = pd.read_csv(STORE.folder / "rlhf.csv", index_col=["kl_penalty", "step"])
    for name, penalty in PENALTIES.items():
        runs = [result["steps"] for result in STORE.load(name)]
        assert len(runs) == get_profile("cpu").pipeline.seeds
        for (step, row), measured in zip(table.loc[penalty].iterrows(), zip(*runs, strict=True), strict=True):
            assert {each["step"] for each in measured} == {step}
            for column in ("reward", "judge", "kl"):
                assert row[column] == pytest.approx(np.mean([each[column] for each in measured]), abs=1e-4)
            shifts = [each["shift"]["auc"] for each in measured if each["shift"]]
            assert row["shift_auc"] == pytest.approx(np.mean(shifts), abs=1e-4)
        for first, *_, last in runs:
            assert stats.ttest_rel(last["judge"], first["judge"], alternative="greater").pvalue < 0.01
