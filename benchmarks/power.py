"""How often the test alarms, with and without a small shift, beside alibi-detect and Evidently on the same trials."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import Case, lines, load_cases, pool
from harness import ALPHA, RESULTS, count_alarms, digest_of, kept

import shift140
from shift140.detect.geometry import unit_rows
from shift140.study.data import clean_tweet
from shift140.study.runs.corpus import load_corpus

TRIALS, TRIALS_WITHOUT_SHIFT = 200, 500


def ours(case: Case) -> dict[str, Any]:
    return count_alarms(case, TRIALS if case.share else TRIALS_WITHOUT_SHIFT)


def peers(case: Case, python: Path) -> dict[str, Any]:
    reference, current = zip(*map(case.draw, range(TRIALS)), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder, "trials.npz"),
            vectors=shift140.embed(case.texts, precision="float32"),
            reference=reference,
            current=current,
        )
        found = json.loads(subprocess.check_output([python, Path(__file__).with_name("peers.py"), path]))
    return {"trials": TRIALS, "alarms": pd.DataFrame(found).sum().to_dict()}


def by_rows(data: Path) -> dict[str, Any]:
    """Alarms of the test on vectors as both sides grow, with and without 1% of tweets from another collection."""
    tweets = load_corpus(data / "sentiment140").source["text"].sample(32_000, random_state=0)
    base = [clean_tweet(text, whitespace="collapse") for text in tweets]
    other = pool(lines(data / "tweeteval/sentiment/test_text.txt"), is_tweets=True)
    vectors, found = shift140.embed(base + other), {}
    for rows, share, trials in [
        (1000, 0.01, 20),
        (4000, 0.01, 20),
        (16_000, 0.01, 20),
        (2000, 0, TRIALS_WITHOUT_SHIFT),
    ]:
        draws = map(Case(base, other, share, (rows, rows)).draw, range(trials))
        tests = (shift140.shift_test(vectors[first], vectors[second], max_rows=rows) for first, second in draws)
        found[rows] = {"share": share, "trials": trials, "alarms": sum(test.p_value <= ALPHA for test in tests)}
    return found


def by_depth(case: Case, trials: int = 60) -> dict[str, Any]:
    """Alarms of the test on the default model's vectors alone, from its last layer and from the fourth of its six."""
    alarms = {}
    for layer in (-1, 4):
        vectors = unit_rows(shift140.embed(case.texts, layer=layer, precision="int8"))
        tests = (
            shift140.shift_test(vectors[first], vectors[second]) for first, second in map(case.draw, range(trials))
        )
        alarms[f"layer {layer}"] = sum(test.p_value <= ALPHA for test in tests)
    return {"trials": trials, "alarms": alarms}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path | None, typer.Option(help="The Python of the peers' environment.")] = None,
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the power table, and power against the number of rows."""
    cases = load_cases(data)
    methods = {"power": ours} | ({"peers": partial(peers, python=peer_python)} if peer_python else {})
    peers_code = digest_of(*(Path(__file__).with_name(name) for name in ("cases.py", "peers.py")))
    rates: dict[str, dict[str, float]] = {name: {} for name in cases}
    for file, method in methods.items():
        for name, case in cases.items():
            result = kept(out / f"{file}.json", name, partial(method, case), peers_code if file == "peers" else None)
            rates[name] |= {tool: count / result["trials"] for tool, count in result["alarms"].items()}
    table = pd.DataFrame(rates).T
    table.loc["Mean power"] = table[[case.share > 0 for case in cases.values()]].mean()
    print(table.to_markdown(floatfmt=".3f"), end="\n\n")
    fast = [
        kept(out / "fast.json", name, partial(count_alarms, case, TRIALS, "fast"))
        for name, case in cases.items()
        if case.share
    ]
    print(f"Mean power with the fast model: {np.mean([each['alarms']['shift140'] for each in fast]) / TRIALS:.3f}\n")
    for name, case in cases.items():
        if case.share:
            print(name, kept(out / "depth.json", name, partial(by_depth, case)))
    print(pd.DataFrame(kept(out / "by_rows.json", "vectors", partial(by_rows, data))).T.to_markdown())


if __name__ == "__main__":
    typer.run(main)
