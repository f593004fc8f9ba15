"""Power and false alarms on long documents, chats and other languages, with no options given."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from cases import Case, sample
from harness import RESULTS, count_alarms, kept
from numpy.typing import NDArray

TRIALS, TRIALS_WITHOUT_SHIFT = 200, 100
LANGUAGES = {"German": "deu_Latn", "Russian": "rus_Cyrl", "Chinese": "zho_Hans"}


@dataclass(frozen=True)
class Edited(Case):
    """Each text of `other` is an edit of the one at its place in `base`, and stands in for it."""

    def draw(self, trial: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        reference, current = Case(self.base, [], 0, self.sizes).draw(trial)
        current[: round(self.share * len(current))] += len(self.base)
        return reference, current


def load_shapes(data: Path) -> dict[str, Case]:
    articles, chats, sentences = (sample(data, name) for name in ("onestop_long", "sgd_chat", "sib200_lang"))
    advanced = [words for text in articles["text"][articles["label"] == "adv"] if len(words := text.split()) > 450]
    reviews = [words for text in sample(data, "imdb_errors")["text"][-1000:] if len(words := text.split()) >= 40]
    edited = [[*words[:400], *review[:40], *words[440:]] for words, review in zip(advanced, reviews, strict=False)]
    is_bank = chats["label"] == "Banks"
    usual = chats["text"][~is_bank].sample(1500, random_state=0).tolist()
    cases = {
        "A late passage": Edited([*map(" ".join, advanced)], [*map(" ".join, edited)], 0.2, (100, 60)),
        "A new service": Case(usual, chats["text"][is_bank].tolist(), 0.04, (500, 100)),
    }
    for name, code in LANGUAGES.items():
        texts, is_sport = (rows := sentences[sentences["lang"] == code])["text"], rows["label"] == "sports"
        cases[name] = Case(texts[~is_sport].tolist(), texts[is_sport].tolist(), 0.15, (500, 100))
    return cases


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print how many trials alarm, with each shift and without it."""
    cases = load_shapes(data)
    cases |= {f"{name}, no shift": replace(case, share=0) for name, case in cases.items()}
    found = {
        name: kept(
            out / "shapes.json", name, partial(count_alarms, case, TRIALS if case.share else TRIALS_WITHOUT_SHIFT)
        )
        for name, case in cases.items()
    }
    print(pd.Series({name: each["alarms"]["shift140"] / each["trials"] for name, each in found.items()}).to_markdown())


if __name__ == "__main__":
    typer.run(main)
