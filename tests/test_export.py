"""An exported folder answers as the saved model does, with neither this package nor torch."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import reviews

import shift140
from shift140.encode.encoder import Encoder
from shift140.encode.hardware import Hardware
from shift140.encode.readout import DEFAULT_MODEL
from shift140.train import export
from shift140.train.model import TextClassifier

pytestmark = pytest.mark.usefixtures("here", "few_shuffles", "no_bfloat16")
SERVE = """
import json, sys
sys.modules.update(dict.fromkeys(["shift140", "torch", "transformers", "scipy", "pandas", "onnx", "huggingface_hub"]))
sys.path.insert(0, "moved")
import predictor
rows = json.load(sys.stdin)
print(json.dumps([predictor.predict(rows), [[*row] for row in predictor.predict_proba(rows)], predictor.predict([])]))
"""
TEXTS = [*reviews(40, 3)["text"], "", "  ", "naïve 字", " ".join(reviews(400, 4)["text"])]


def assert_served_alike(call, model, rows=TEXTS):
    model.save("model.safetensors")
    status, _, errors = call("export", "model.safetensors", "--out", "exported")
    assert status == 0, errors
    assert len(Path("exported/requirements.txt").read_text().split()) == 3
    Path("exported").rename("moved")
    served = subprocess.check_output([sys.executable, "-c", SERVE], input=json.dumps(rows), text=True)
    answers, probabilities, of_nothing = json.loads(served)
    assert np.allclose(probabilities, model.predict_proba(rows), atol=0.01)
    assert (answers, of_nothing) == (model.classes_[np.argmax(probabilities, axis=1)].tolist(), [])
    assert np.ptp(np.array(probabilities)[:, 0]) > 0.1


@pytest.mark.parametrize("name", [DEFAULT_MODEL, "intfloat/e5-small-v2", "fast", "gpt2", "roberta"])
def test_any_encoder_is_served_alike(call, tiny, name):
    rows = reviews(60, 1)
    model = TextClassifier(tiny.get(name, name), device="cpu").fit(rows["text"], rows["label"])
    assert_served_alike(call, model)


def test_a_fine_tuned_encoder_is_served_with_its_own_weights(call, tiny):
    options = {"text_column": "text", "label_column": "label", "device": "cpu", "precision": "float32"}
    model = shift140.advise(reviews(200, 1), reviews(60, 2), model=tiny["bert"], fine_tune=True, **options).model
    assert any(view.body for view in model.views_)
    assert_served_alike(call, model)


def test_records_are_joined_as_in_training_and_numbers_stay_numbers(call):
    def table(seed):
        rows = reviews(60, seed)
        return rows.assign(title=rows["text"].str[:9], label=rows["label"].eq(rows["label"].min()) * 4)

    options = {"text_column": ["title", "text"], "label_column": "label", "model": DEFAULT_MODEL, "device": "cpu"}
    model = shift140.advise(table(1), table(2), **options).model
    assert model.classes_.tolist() == [0, 4]
    assert_served_alike(call, model, table(3).to_dict("records"))


def test_nothing_is_replaced_and_an_export_that_differs_leaves_nothing(call, tiny, monkeypatch):
    rows = reviews(60, 1)
    TextClassifier(tiny["bert"], device="cpu").fit(rows["text"], rows["label"]).save("model.safetensors")
    status, _, errors = call("export", "model.safetensors", "--out", ".")
    assert (status, "not an empty folder" in errors) == (2, True)

    monkeypatch.setattr(export.predictor.Predictor, "predict_proba", lambda self, texts: np.full((len(texts), 2), 2))
    status, _, errors = call("export", "model.safetensors", "--out", "exported")
    assert (status, "would not answer as the model does" in errors) == (2, True)
    assert [path.name for path in Path().iterdir() if "exported" in path.name] == []


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_a_cpu_that_prefers_bfloat16_exports_in_float32(tiny, name):
    rows = reviews(60, 1)
    model = TextClassifier(tiny[name], device="cpu").fit(rows["text"], rows["label"])
    expected = model.predict_proba(TEXTS)
    (view,) = model.views_
    in_half = Encoder(view.encoder.snapshot, view.encoder.readout, Hardware("cpu", "bfloat16"), cache=False)
    model.views_ = [replace(view, encoder=in_half)]
    export.export_model(model, Path("exported"))
    assert np.allclose(export.predictor.Predictor("exported").predict_proba(TEXTS), expected, atol=0.01)
