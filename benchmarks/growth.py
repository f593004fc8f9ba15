"""Time and memory against the number of rows. Run it on an idle machine."""

import json
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from harness import RESULTS
from stopwatch import LAST_CACHE, PROGRAM, on_this_machine, whole_process

from shift140.study.runs.corpus import load_corpus

ROWS = (160_000, 1_600_000)
RARE = 0.001


def growth(tweets: list[str], questions: list[str], rows: int) -> dict[str, Any]:
    """Whole commands on that many tweets, of whose second half a thousandth are replaced by banking questions."""
    half, n_rare, found = rows // 2, round(RARE * rows / 2), dict[str, Any]()
    command = partial(whole_process, PROGRAM, cache=LAST_CACHE)
    sides = {f"first-{rows}": tweets[:half], f"second-{rows}": tweets[half : rows - n_rare] + questions[:n_rare]}
    for name, texts in sides.items():  # the first also makes the fast model's table, so the second is kept
        pd.DataFrame({"text": texts}).to_csv(f"{name}.csv", index=False)
        found["embed half, fast"] = command("embed", f"{name}.csv", "--out", name, "--model", "fast")
    for name, most in {"check": 5000, "check of every row": "all"}.items():
        found[name] = command("check", *sides, "--max-rows", most, "--out", "found.json")
        result = json.loads(Path("found.json").read_bytes())
        found[name] |= {"p": result["p_value"], "words": [each["words"] for each in result["changes"]]}
    return found


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    most_rows: Annotated[int, typer.Option(help="The largest file to measure.")] = ROWS[-1],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each size's costs as they come."""
    tweets = load_corpus(data / "sentiment140").source["text"].sample(frac=1, random_state=0).tolist()
    questions = pd.read_csv(data / "banking77/train.csv")["text"].sample(1000, random_state=0).tolist()
    out = out.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        keep = on_this_machine(out / "growth.json")
        for rows in (rows for rows in ROWS if rows <= most_rows):
            print(rows, keep(f"{rows} rows", partial(growth, tweets, questions, rows)))


if __name__ == "__main__":
    typer.run(main)
