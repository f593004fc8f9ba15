"""The time to read 300,000 tweets, beside pandas. Run it on an idle machine."""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from harness import RESULTS
from stopwatch import on_this_machine

from shift140.inputs.reading import read
from shift140.study.runs.corpus import load_corpus

ROWS = 300_000
FORMATS = {
    "CSV": ("csv", partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "JSON Lines": (
        "jsonl",
        partial(pd.DataFrame.to_json, orient="records", lines=True),
        partial(pd.read_json, lines=True),
    ),
    "Parquet": ("parquet", pd.DataFrame.to_parquet, pd.read_parquet),
}


def seconds(tweets: pd.DataFrame, name: str) -> dict[str, float]:
    """The best of five reads of a file of ids, labels and texts, and the time to hash its rows for a check."""
    suffix, write, peer = FORMATS[name]
    with tempfile.TemporaryDirectory() as folder:
        write(tweets, path := Path(folder, f"tweets.{suffix}"))
        readers = {"shift140": partial(read, path, "tweets"), "pandas": partial(peer, path)}
        found = {tool: min(timeit.repeat(reader, number=1)) for tool, reader in readers.items()}
        rows = read(path, "tweets")
        return found | {"hashing": timeit.timeit(lambda: rows.compared.digests, number=1)}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each format's seconds."""
    tweets = load_corpus(data / "sentiment140").source[["label", "text"]].sample(ROWS, random_state=1)
    tweets = tweets.reset_index(names="id")
    keep = on_this_machine(out / "reading.json")
    for name in FORMATS:
        print(name, keep(name, partial(seconds, tweets, name)))


if __name__ == "__main__":
    typer.run(main)
