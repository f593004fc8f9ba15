"""An exported model's answers beside the saved one's."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from domains import event_domains
from harness import RESULTS, kept

import shift140
from shift140.train.export import export_model
from shift140.train.predictor import Predictor


def measure(data: Path) -> dict[str, Any]:
    """With the default model from one emergency's tweets to another's, on the tweets of the third."""
    reference, current, others = event_domains(data).values()
    model = shift140.advise(reference, current[["text"]], label_column="label", device="cpu").model
    texts = others["text"].tolist()
    with tempfile.TemporaryDirectory() as folder:
        export_model(model, Path(folder))
        served = Predictor(folder)
    return {"rows": len(texts), "same": float(np.mean(model.predict(texts) == served.predict(texts)))}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the agreement."""
    print(kept(out / "export.json", "events", lambda: measure(data)))


if __name__ == "__main__":
    typer.run(main)
