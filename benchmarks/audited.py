"""What the audit finds in each public dataset that the benchmarks use. Only counts are kept."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from audit import counts, labelled_sets
from cases import clinc, sample
from harness import RESULTS, kept

import shift140

MAX_ROWS = 200  # for shifts, and four times that for labels; copies are sought in every row


def datasets(data: Path) -> dict[str, dict[str, Any]]:
    """The arguments of each audit, but for Sentiment140's, which audit.py measures."""

    def split(name: str) -> dict[str, pd.DataFrame]:
        return dict(iter(sample(data, name).groupby("split")))

    messages = pd.read_csv(data / "sms_spam/SMSSpamCollection", sep="\t", names=["label", "text"], quoting=3)
    return {
        **{f"TweetEval {task}": {"data": data / "tweeteval" / task} for task in ("hate", "irony", "sentiment")},
        "Banking77": {"data": data / "banking77", "label_column": "category"},
        "CLINC150": {"data": {name: clinc(data, name) for name in ("train", "val", "test")}, "label_column": "intent"},
        "UCI sentences": {"data": data / "uci_sentiment_sentences", "label_column": "2"},
        "SMS spam": {"data": messages},
        "Rotten Tomatoes": {"data": labelled_sets(data)["Rotten Tomatoes"]},
        "MultiNLI, a sample": {"data": split("mnli_domain")},
        "Reuters, a sample": {"data": split("reuters_time")},
        "SGD, a sample": {"data": split("sgd_chat"), "text_column": "text"},
        "SIB-200, seven languages": {"data": split("sib200_lang"), "group_column": "group"},
        "IMDb, a sample": {"data": sample(data, "imdb_errors")},
        "OneStopEnglish": {"data": sample(data, "onestop_long").drop(columns="label")},
    }


def audited(arguments: dict[str, Any]) -> dict[str, Any]:
    return counts(shift140.audit(**arguments, max_rows=MAX_ROWS, embed_mb=0).to_dict())


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each dataset's counts as they come."""
    for name, arguments in datasets(data).items():
        print(name, kept(out / "audited.json", name, partial(audited, arguments)))


if __name__ == "__main__":
    typer.run(main)
