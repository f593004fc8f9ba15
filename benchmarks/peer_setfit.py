"""Runs SetFit, in its own environment, on a job that advice.py writes to standard input. Prints accuracies as JSON."""

import json
import math
import sys
import tempfile
import time
from typing import Any

import numpy as np
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

TIMED_STEPS = 10


def trained(name: str, rows: dict[str, list[Any]], steps: int) -> tuple[SetFitModel, float]:
    """A model at SetFit's defaults but for the number of steps, and the seconds that its body took to train."""
    model = SetFitModel.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(folder, max_steps=steps, save_strategy="no", report_to="none")
        trainer, start = Trainer(model, settings, Dataset.from_dict(rows)), time.perf_counter()
        trainer.train_embeddings(rows["text"], rows["label"])
    return model, time.perf_counter() - start


def main(model: str, seconds: float, tables: dict[str, dict[str, list[Any]]]) -> dict[str, Any]:
    """The body learns from the new labels. Its head learns from them alone, and then with each reference."""
    labelled, test = tables.pop("labelled"), tables.pop("test")
    trained(model, labelled, 1)  # the first run sets things up
    steps = math.ceil(seconds * TIMED_STEPS / trained(model, labelled, TIMED_STEPS)[1])
    fitted, spent = trained(model, labelled, steps)
    unseen = fitted.encode(test["text"])

    def accuracy(reference: dict[str, list[Any]]) -> float:
        fitted.fit(labelled["text"] + reference["text"], labelled["label"] + reference["label"], num_epochs=1)
        return float(np.mean(fitted.model_head.predict(unseen) == test["label"]))

    with_reference = {name: accuracy(rows) for name, rows in tables.items()}
    return {"steps": steps, "seconds": spent, "alone": accuracy({"text": [], "label": []}), "both": with_reference}


if __name__ == "__main__":
    print("\n" + json.dumps(main(**json.load(sys.stdin))))
