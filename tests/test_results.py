"""Today's code agrees with the committed run, and with the real data where `SHIFT140_DATA` names it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shift140.encode.hardware import detect_hardware
from shift140.study.experiments.surface import count_surface
from shift140.study.lp_ft import DESIGNS, make_split
from shift140.study.report.results import Results
from shift140.study.runs.corpus import load_corpus
from shift140.study.runs.experiment import Run
from shift140.study.runs.store import picking_part
from shift140.study.stats import answers

RESULTS = Results(Path(__file__).parents[1] / "results" / "cpu")


@pytest.fixture(scope="module")
def real_run():
    if os.environ.get("SHIFT140_DATA", "example") == "example":
        pytest.skip("SHIFT140_DATA does not name a copy of Sentiment140")
    return Run(RESULTS.profile, load_corpus(), detect_hardware(), RESULTS.store)


@pytest.mark.parametrize("experiment", DESIGNS)
def test_the_answers_that_the_report_reads_give_the_stored_accuracies(experiment):
    for variant in (None, *RESULTS.measurement(experiment).get("variants", {})):
        by_seed = answers(RESULTS, experiment, variant).groupby("seed")["right"].mean()
        np.testing.assert_allclose(by_seed, RESULTS.scores(experiment, variant=variant), atol=1e-3)
        for fit in RESULTS.fits(experiment, variant):
            assert fit["epoch"] - 1 == np.argmax(fit["parts"][picking_part(fit["parts"])]["accuracy"])


def test_the_real_data_is_that_of_the_run(real_run):
    assert len(real_run.corpus.source) == 1_600_000
    assert real_run.corpus.source["text"].nunique() == 1_581_466
    assert real_run.m["label"].value_counts().to_dict() == {0: 177, 1: 182}
    assert real_run.identity() == RESULTS.store.identity()


def test_the_surface_of_m_has_the_stored_counts(real_run):
    counts = {"raw": count_surface(real_run.m["text"].tolist()), "cleaned": count_surface(real_run.texts(real_run.m))}
    assert counts == RESULTS.measurement("data")["M"]["surface"]


@pytest.mark.parametrize("experiment", DESIGNS)
def test_todays_splits_have_the_stored_rows_and_labels_and_no_row_twice(real_run, experiment):
    result = RESULTS.fits(experiment)[-1]
    split = make_split(real_run, DESIGNS[experiment], result["seed"])
    assert not pd.concat(split.values()).duplicated(["set", "row"]).any()
    for name, part in split.items():
        stored = result["parts"][name]
        rows = [row for numbers in stored["rows"].values() for row in numbers]
        assert rows == part["row"].tolist()[: len(rows)]
        if name != "train":
            assert stored["labels"] == "".join(map(str, part["label"][: len(rows)]))
