"""On a GPU, the vectors are the CPU's, and fine-tuning works. Skipped where there is none."""

import numpy as np
import pytest
import torch
from conftest import ARCHITECTURES

import shift140
from shift140.encode.hardware import Hardware, detect_hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.study.lp_ft import fine_tune
from shift140.train.finetune import Labelled, Trainer
from shift140.train.probe import Schedule

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("random_seed", [None, 0])
def test_vectors_agree_with_the_cpus(tiny, example, architecture, random_seed):
    options = {"model": tiny[architecture], "random_seed": random_seed, "cache": False}
    ours, theirs = (shift140.embed(example.target["text"], device=device, **options) for device in ("cuda", "cpu"))
    assert torch.cosine_similarity(torch.tensor(ours), torch.tensor(theirs)).min() > 0.995


def test_float16_and_a_small_memory_change_little(tiny, example):
    texts = [f"{number} {text}" for number in range(40) for text in example.target["text"]]
    expected = shift140.embed(texts, model=tiny["bert"], device="cuda", precision="float32", cache=False)
    network = Network(find_model(tiny["bert"]), Readout(), Hardware("cuda", "float16"))
    network.embed(texts[:2])
    network.token_budget = budget = 10**6
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**25) / total)
    try:
        vectors = network.embed(texts)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert network.token_budget < budget
    assert torch.cosine_similarity(torch.tensor(vectors), torch.tensor(expected)).min() > 0.999


def test_attention_is_not_compiled_for_each_shape(tiny):
    with Network(find_model(tiny["bert"]), Readout(), detect_hardware("cuda")).autocast():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()  # the user's own code is left as it was


def test_fine_tuning_resumes_and_learns(tiny, example, tmp_path):
    train = Labelled(example.target["text"].tolist(), example.target["label"].to_numpy())

    def logits(epochs):
        network = Network(find_model(tiny["gpt2"]), Readout(), detect_hardware("cuda"), trainable=True)
        trainer = Trainer(network, Schedule(3e-3, epochs=epochs, batch_size=8), seed=0)
        return fine_tune(trainer, train, {"train": train}, pick_on="train", checkpoint=tmp_path / "checkpoint")["train"]

    stopped, resumed = logits(2), logits(20)
    np.testing.assert_array_equal(resumed[:2], stopped)
    assert ((resumed[-1] > 0) == train.labels).mean() > 0.9
