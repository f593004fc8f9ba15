"""The paired test on six pairs of versions of a language model, beside Wilcoxon's test and a Hamming-kernel MMD."""

import re
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import sample
from harness import ALPHA, PERMUTATIONS, RESULTS, Bench, kept, pool_of
from scipy import stats

import shift140
from shift140.detect.paired import draw_pairs, paired_test
from shift140.inputs.pairing import match_rows

PROMPTS = 20
HAMMING_TOKENS = 50  # that are compared of each answer
DRIFT_PROMPTS = 30
DRIFTS = {"PRIME_FULL": "one word", "LEETCODE_EASY": "code fences"}  # what the summary should name


def versions(data: Path) -> dict[str, np.ndarray]:
    """Each pair of versions as an array of (prompt, version). The first, third and fifth are those to develop on."""
    rows = sample(data, "alpaca_versions")
    answers, models = (
        rows.pivot_table("answer", "prompt", "model", "first").fillna(""),
        np.array(rows["model"].unique()),
    )
    answers = answers.map(lambda text: text if text.strip() else ".")
    return {f"{old} to {new}": answers[[old, new]].to_numpy(object) for old, new in models.reshape(-1, 2)}


def hamming_mmd(answers: np.ndarray, rng: np.random.Generator) -> float:
    """MMD with a kernel that counts equal tokens at equal places (Gao et al. 2024), under swaps within pairs.

    Theirs compares only samples for one prompt, and so needs several. With one, this compares all the answers.
    """
    padded = [[*re.findall(r"\w+|\S", text), *[""] * HAMMING_TOKENS][:HAMMING_TOKENS] for text in answers.T.flat]
    tokens = np.array(padded)
    kernel = (tokens[:, None] == tokens).sum(axis=2)
    signs = np.vstack([np.ones(len(answers)), rng.choice([-1, 1], (PERMUTATIONS, len(answers)))])
    sides = np.hstack([-signs, signs])
    scores = np.einsum("si,ij,sj->s", sides, kernel, sides)
    return float(np.mean(scores >= scores[0]))


def p_values(bench: Bench, answers: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    pool, keys = pool_of(*map(list, answers.T)), pd.Series(map(str, range(len(answers))))
    paired = draw_pairs(pool, match_rows(keys, keys), bench.reader(pool), len(answers))
    lengths = np.vectorize(len)(answers)
    return {
        "shift140": paired_test(paired, PERMUTATIONS, rng).p_value,
        "Wilcoxon": stats.wilcoxon(*lengths.T).pvalue,
        "Hamming MMD": hamming_mmd(answers, rng),
    }


def rates(answers: np.ndarray, trials: int, model: str | None) -> dict[str, Any]:
    """How often each test rejects on random prompts, as they are and with each pair's sides swapped at random."""
    bench, found = Bench(answers.ravel(), model), {"power": [], "false alarms": []}
    for trial in range(trials):
        rng = np.random.default_rng([1, trial])
        drawn = rng.choice(answers, PROMPTS, replace=False)
        found["power"].append(p_values(bench, drawn, rng))
        found["false alarms"].append(p_values(bench, rng.permuted(drawn, axis=1), rng))
    return {"trials": trials} | {name: (pd.DataFrame(rows) <= ALPHA).mean().to_dict() for name, rows in found.items()}


def naming(data: Path, domain: str, trials: int) -> dict[str, Any]:
    """How often the first line of a whole check names what is known to have changed."""
    rows = sample(data, "llm_drift").query("domain == @domain", local_dict={"domain": domain})
    named, start = 0, time.perf_counter()
    for trial in range(trials):
        ids = np.random.default_rng(trial).choice(rows["id"].unique(), DRIFT_PROMPTS, replace=False)
        runs = (run for _, run in rows[rows["id"].isin(ids)].groupby("model"))
        named += DRIFTS[domain] in shift140.check(*runs).to_dict()["summary"][0]
    return {"trials": trials, "named": named, "seconds": (time.perf_counter() - start) / trials}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    trials: int = 200,
    model: Annotated[str | None, typer.Option(help="The encoder, if not the default ones.")] = None,
    develop: Annotated[bool, typer.Option(help="Only the pairs to develop on.")] = False,
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each test's power and false alarms."""
    path = out / "pairs.json"
    for name, answers in list(versions(data).items())[:: 1 + develop]:
        print(name, kept(path, f"{model or 'default'}/{name}", partial(rates, answers, trials, model)))
    for domain in DRIFTS:
        print(domain, kept(path, f"naming/{domain}", partial(naming, data, domain, 20)))


if __name__ == "__main__":
    typer.run(main)
