"""An exported model's answers beside the saved one's, and its time for one text beside sentence-transformers."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import typer
from domains import event_domains
from harness import RESULTS, kept
from sentence_transformers import SentenceTransformer

import shift140
from shift140.encode.hardware import detect_hardware
from shift140.train.export import export_model
from shift140.train.predictor import Predictor

TIMED_TEXTS = 200


def milliseconds(answer: Callable[[str], Any], texts: list[str]) -> float:
    """The median time for one text."""
    times = []
    for text in texts:
        start = time.perf_counter()
        answer(text)
        times.append(time.perf_counter() - start)
    return 1000 * median(times)


def measure(data: Path) -> dict[str, Any]:
    """With the default model from one emergency's tweets to another's, on the tweets of the third."""
    reference, current, others = event_domains(data).values()
    model = shift140.advise(reference, current[["text"]], label_column="label", device="cpu").model
    texts = others["text"].tolist()
    with tempfile.TemporaryDirectory() as folder:
        export_model(model, Path(folder))
        served = Predictor(folder)
    peers = [(SentenceTransformer(str(view.encoder.snapshot.folder), device="cpu"), view) for view in model.views_]

    def with_peer(text: str) -> Any:
        return model.head_(np.hstack([peer.encode([view.prompt + text]) for peer, view in peers]))

    return {
        "machine": detect_hardware("cpu").name,
        "rows": len(texts),
        "same": float(np.mean(model.predict(texts) == served.predict(texts))),
        "exported": milliseconds(lambda text: served.predict([text]), texts[:TIMED_TEXTS]),
        "sentence-transformers": milliseconds(with_peer, texts[:TIMED_TEXTS]),
    }


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the agreement and both times. Run nothing else on the machine."""
    print(kept(out / "export.json", "events", lambda: measure(data)))


if __name__ == "__main__":
    typer.run(main)
