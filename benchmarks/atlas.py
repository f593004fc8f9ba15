"""Remakes the report's atlas from public datasets. nbs/guide/domains.ipynb lists the files.

    python benchmarks/atlas.py DATA --out results/cpu

Every option after DATA goes to `shift140 reproduce`.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from cases import sample
from domains import TWEETS, sentiment_tables

from shift140.study.data import clean_tweet

FOLDER = Path("runs", "domains")
P_ROWS = 35_000  # enough to hold out 6,500 and train on 20,000


def sentiment(data: Path) -> pd.DataFrame:
    """The seven domains in one table. Tweets are cleaned as in the study, and M's are grouped by their query."""
    tables = sentiment_tables(data, P_ROWS)
    for name in TWEETS:
        tables[name] = tables[name].assign(text=[clean_tweet(text, whitespace="keep") for text in tables[name]["text"]])
    table = pd.concat(tables, names=["domain", None]).reset_index("domain").rename(columns={"query": "group"})
    return table[["domain", "text", "label", "group"]]


def inference(data: Path) -> pd.DataFrame:
    """The pairs of MultiNLI's five training genres, the development set first, grouped by their first sentence."""
    table = sample(data, "mnli_domain").sort_values(["domain", "split"], kind="stable")
    table[["sentence1", "sentence2"]] = table["text"].str.split("\n", n=1, expand=True)
    table["premise"] = pd.factorize(table["sentence1"])[0]
    return table[["domain", "sentence1", "sentence2", "label", "premise"]]


def relevance(data: Path) -> pd.DataFrame:
    """Tweets from three emergencies, which are about the emergency or not, cleaned as in the study."""
    table = sample(data, "crisis_domain")
    table["text"] = [clean_tweet(text, whitespace="keep") for text in table["text"]]
    return table.assign(domain=table["domain"].str.replace("_", " "))[["domain", "text", "label"]]


def main(context: typer.Context, data: Annotated[Path, typer.Argument(help="The folder of datasets.")]) -> None:
    """Write the domains and their manifest to runs/domains, and run the comparison on them."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    sentiment(data).to_csv(FOLDER / "sentiment.csv", index=False)
    inference(data).to_csv(FOLDER / "inference.csv", index=False)
    relevance(data).to_csv(FOLDER / "relevance.csv", index=False)
    manifest = shutil.copy(Path(__file__).with_suffix(".toml"), FOLDER)
    command = [Path(sys.executable).with_name("shift140"), "reproduce", "--domains", manifest, *context.args]
    raise typer.Exit(subprocess.run(command).returncode)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(main)
    app()
