"""What each remedy gains over doing nothing, and what picked rows gain over random ones, on the 42 pairs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from domains import sentiment_domains, task_between
from harness import RESULTS, kept

from shift140.advice.remedies import Remedy, diverse_margin_sample, probe_remedies
from shift140.advice.rows import Rows, Task, importance_weights, log_density_ratios
from shift140.advice.tuning import SCHEDULE, fine_tune_view
from shift140.encode.encoder import View, view_of
from shift140.encode.stored import Encoding
from shift140.train.probe import Probe

LABELS, DRAWS, SCORED = 100, 5, 300


def accuracy(remedy: Remedy, labelled: Rows, test: Rows) -> float:
    return float(np.mean(remedy(labelled)(test.vectors).argmax(axis=1) == test.labels))


def measure(task: Task, tuned: dict[str, tuple[View, Probe]]) -> dict[str, Any]:
    """Accuracy on up to 300 current rows, with 100 of the others labelled."""
    test, others = (
        task.current[: min(SCORED, len(task.current) // 2)],
        task.current[min(SCORED, len(task.current) // 2) :],
    )
    probes = probe_remedies(task.reference, importance_weights(log_density_ratios(task)[0]), 2)
    scores = {name: accuracy(remedy, others[:LABELS], test) for name, remedy in probes.items()}
    for name, (view, head) in tuned.items():
        labelled, unseen = (replace(rows, vectors=view.embed(rows.texts)) for rows in (others[:LABELS], test))
        scores[name] = accuracy(lambda _, head=head: head, labelled, unseen)
        if name == "ft":
            scores["ft_lp"] = accuracy(probes["current"], labelled, unseen)
    chances, picking = probes["reference"](others)(others.vectors), []
    for seed in range(DRAWS):
        sets = {"random": np.random.default_rng(seed).permutation(len(others))[: LABELS // 2]}
        sets["picked"] = diverse_margin_sample(others.vectors, chances, LABELS // 2, seed)
        picking.append({way: accuracy(probes["both"], others[rows], test) for way, rows in sets.items()})
    return {"accuracy": scores, "picking": pd.DataFrame(picking).mean().to_dict()}


def from_domain(name: str, domains: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """Every pair that has this reference, which is fine-tuned on once."""
    tasks = {other: task_between(domains[name], table, "float32") for other, table in domains.items() if other != name}
    view, rows = view_of(Encoding(precision="float32").open()), next(iter(tasks.values())).reference
    tuned = {
        way: fine_tune_view(view, rows, 2, 0, SCHEDULE.epochs, probe_first=way == "lp_ft") for way in ("ft", "lp_ft")
    }
    return {other: measure(task, tuned) for other, task in tasks.items()}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each remedy's mean gain, and the picker's."""
    domains = sentiment_domains(data)
    pairs = [
        pair
        for name in domains
        for pair in kept(out / "remedies.json", name, partial(from_domain, name, domains)).values()
    ]
    scores, picking = (100 * pd.DataFrame([pair[key] for pair in pairs]) for key in ("accuracy", "picking"))
    gains = scores.sub(scores["reference"], axis=0).assign(picking=picking["picked"] - picking["random"])
    print(pd.DataFrame({"mean gain": gains.mean(), "wins": (gains > 0).sum()}).to_markdown(floatfmt=".1f"))


if __name__ == "__main__":
    typer.run(main)
