"""The ensemble that `advise` saves, with and without adaptation, on rows that it never saw."""

from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import typer
from advice import split
from domains import Pair, event_domains, pairs_of, sentiment_domains, task_between, with_other_mix
from harness import RESULTS, kept

from shift140.advice import stacking
from shift140.advice.budget import train_within_budget
from shift140.advice.encoders import Shortlist
from shift140.encode.stored import Encoding

LABELS = (0, 30)


def measure(pair: Pair, n_labels: int, shortlist: Shortlist) -> dict[str, Any]:
    """The accuracy of the ensemble as it is, and of one that may not adapt."""
    given, test = split(pair[1], n_labels)
    task = task_between(pair[0], given)
    stacker, ensemble = train_within_budget(task, shortlist, budget=0, fine_tune=False, seed=0)
    with patch.object(stacking, "adapt", return_value=None):
        plain = stacking.fit_ensemble(stacker.table) if ensemble.is_adapted else ensemble
    views = [view.embed(test["text"]) for view in stacker.views]

    def accuracy(student: stacking.Student) -> float:
        vectors = np.hstack([view for view, share in zip(views, student.shares, strict=True) if share])
        predicted = np.array(task.classes)[student.head(vectors).argmax(axis=1)]
        return float(np.mean(predicted == test["label"].astype(str)))

    return {"adapted": ensemble.is_adapted, "saved": accuracy(ensemble.student), "plain": accuracy(plain.student)}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each task's mean accuracies."""
    events, shortlist = event_domains(data), Shortlist(Encoding().open())
    remixed = {f"{name}, mix {seed}": with_other_mix(events[name], seed) for name in events for seed in range(2)}
    tasks = {"Events": pairs_of(events), "Events, another mix": remixed, "Sentiment": pairs_of(sentiment_domains(data))}
    for task, pairs in tasks.items():
        for count in LABELS:

            def measure_all(pairs: dict[str, Pair] = pairs, count: int = count) -> dict[str, Any]:
                return {name: measure(pair, count, shortlist) for name, pair in pairs.items()}

            found = pd.DataFrame(kept(out / "adaptation.json", f"{task}/{count}", measure_all)).T
            print(task, count, found.astype(float).mean().round(3).to_dict())


if __name__ == "__main__":
    typer.run(main)
