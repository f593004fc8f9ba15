"""The model that `advise` saves, on rows that it never saw, beside doing nothing, plain retraining and SetFit."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import typer
from domains import Pair, inference_domains, intent_pairs, pairs_of, sentiment_domains
from harness import RESULTS, digest_of, kept
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

import shift140
from shift140.encode.encoder import View
from shift140.encode.readout import SECOND_MODEL, prompt_for
from shift140.train.probe import fit_probe

GIVEN, LABELS = 0.6, 100
SETFIT_SECONDS = 10.4  # the median time of `advise` on these pairs, on two cores with VNNI
ROUNDS = {"sentiment": (0, LABELS, 2 * LABELS), "intents": (0, LABELS, 2 * LABELS), "inference": (LABELS,)}


def split(current: pd.DataFrame, n_labels: int) -> Pair:
    """The rows that `advise` is given, of which the first have labels, and the rows that it never sees."""
    given, test = current[: (cut := round(GIVEN * len(current)))], current[cut:]
    return given.assign(label=given["label"].astype(object).where(given.index < n_labels)), test


def calibration_error(confidence: NDArray[Any], is_right: NDArray[Any]) -> float:
    """The mean gap between confidence and accuracy, in five bins of as many rows each."""
    bins = np.array_split((confidence - is_right)[confidence.argsort()], 5)
    return float(np.mean([abs(gaps.mean()) for gaps in bins]))


def baselines(reference: pd.DataFrame, labelled: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """On the default encoder: the check's probe on the reference, and a logistic regression on every label."""
    both = pd.concat([reference, labelled])
    (numbers, classes), vectors = pd.factorize(both["label"]), shift140.embed(both["text"])
    nothing = fit_probe(vectors[: len(reference)], numbers[: len(reference)], len(classes))
    plain, unseen = LogisticRegression(C=10, max_iter=1000).fit(vectors, numbers), shift140.embed(test["text"])
    answers = {"nothing": nothing(unseen).argmax(axis=1), "plain": plain.predict(unseen)}
    return {name: float(np.mean(classes[each] == test["label"].to_numpy())) for name, each in answers.items()}


def measure(pair: Pair, n_labels: int) -> dict[str, Any]:
    """What `advise` says of its model, and how that model does once it is saved and loaded."""
    reference, (given, test) = pair[0], split(pair[1], n_labels)
    result = shift140.advise(reference, given, text_column="text", label_column="label", budget=0)
    with tempfile.TemporaryDirectory() as folder:
        result.model.save(path := Path(folder, "model.safetensors"))
        with patch.object(View, "uncached", lambda view: view):  # so that a test row is embedded once for all models
            model = shift140.load_model(path)
    chances, advice = model.predict_proba(test["text"]), result.to_dict()["advice"]
    is_right = model.classes_[chances.argmax(axis=1)] == test["label"].to_numpy()
    return baselines(reference, given.dropna(), test) | {
        "saved": float(is_right.mean()),
        "confidence": float(chances.max(axis=1).mean()),
        "calibration error": calibration_error(chances.max(axis=1), is_right),
        "quoted": [advice["expected"][key] for key in ("current_accuracy", "low", "high")],
        "encoders": {
            "fine-tuned" if each["fine_tuned"] else each["name"]: each["share"] for each in advice["encoders"]
        },
        "progress": advice["progress"],
    }


def setfit(python: Path, domains: dict[str, pd.DataFrame], target: str) -> dict[str, Any]:
    """SetFit's accuracies on one target, from the encoder that does best on these pairs."""
    given, test = split(domains[target], LABELS)
    tables = {"labelled": given.dropna(), "test": test} | {name: domains[name] for name in domains if name != target}
    prompted = {
        name: rows.assign(text=prompt_for(SECOND_MODEL) + rows["text"]).to_dict("list") for name, rows in tables.items()
    }
    job = json.dumps({"model": SECOND_MODEL, "seconds": SETFIT_SECONDS, "tables": prompted})
    command = [python, Path(__file__).with_name("peer_setfit.py")]
    return json.loads(subprocess.check_output(command, input=job, text=True).splitlines()[-1])


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path | None, typer.Option(help="The Python of an environment with SetFit.")] = None,
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the mean accuracies with 100 labels. With --peer-python, run nothing else on the machine."""
    sentiment, path = sentiment_domains(data), out / "advice.json"
    tasks = {
        task: pairs_of(domains)
        for task, domains in {"sentiment": sentiment, "inference": inference_domains(data)}.items()
    }
    tasks["intents"] = {
        f"{name}, draw {seed}": pair for seed in range(2) for name, pair in intent_pairs(data, seed).items()
    }
    for task, pairs in tasks.items():
        found = {
            (count, name): kept(path, f"{task}/{count}/{name}", partial(measure, pair, count))
            for name, pair in pairs.items()
            for count in ROUNDS[task]
        }
        scores = pd.DataFrame([found[LABELS, name] for name in pairs])[["nothing", "plain", "saved"]]
        print(task, (100 * scores.mean()).round(1).to_dict())
    if peer_python:
        code = digest_of(*(Path(__file__).with_name(name) for name in ("domains.py", "peer_setfit.py")))
        for target in sentiment:
            kept(out / "setfit.json", target, partial(setfit, peer_python, sentiment, target), code)


if __name__ == "__main__":
    typer.run(main)
