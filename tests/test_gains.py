"""The rule by which a recipe wins or loses."""

import numpy as np
import pytest

from shift140.study import recipes
from shift140.study.report.simulation import as_answers

# Points over the baseline, on held-out P and on M.
PLANTED = {"gpt_ft": (0, 0), "gpt_same": (0, 0), "gpt_better": (0, 4), "gpt_mixed": (4, -4), "gpt_worse": (-4, -4)}


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    """Seeds that lie 15 points apart, alike for every recipe, so that only a paired comparison sees 4 points."""

    def answers(results, name, part):
        accuracies = np.array([[55], [70], [85]]) + dict(zip(recipes.PARTS, PLANTED[name], strict=True))[part]
        return as_answers(100.0 * (np.arange(1000) < 10 * accuracies), np.arange(1000))

    monkeypatch.setattr(recipes, "answers", answers)
    monkeypatch.setattr(recipes, "challengers", lambda results: list(PLANTED)[1:])


def test_a_win_is_a_clear_gain_with_no_clear_loss():
    assert recipes.winners(None) == {"gpt_better": ["test"]}


def test_a_loss_on_either_set_counts():
    assert recipes.losers(None) == {"gpt_mixed": ["test"], "gpt_worse": ["held_out", "test"]}
