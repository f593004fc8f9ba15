"""A GPU that does not work, or runs out of memory, stops nothing. No test here needs one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from made_up import sentences

from shift140 import check
from shift140.encode import hardware
from shift140.encode.hardware import Hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.train.finetune import Labelled, Trainer
from shift140.train.probe import Schedule

MPS_FULL = RuntimeError("MPS backend out of memory (MPS allocated: 0 bytes, max allowed: 7.93 GB)")


@pytest.fixture
def listed(monkeypatch):
    """Has torch list so many CUDA cards, and MPS if there are none. The tests run on neither."""
    monkeypatch.setattr(hardware, "_may_have_gpu", lambda: True)

    def listed(n_cards):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cards)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: not n_cards)

    yield listed
    hardware.UNUSABLE.clear()


def break_devices(monkeypatch, *broken):
    ones = torch.ones

    def on_device(size, device):
        if device in broken:
            raise MPS_FULL if device == "mps" else RuntimeError("CUDA error: no kernel image is available")
        return ones(size)

    monkeypatch.setattr(torch, "ones", on_device)


@pytest.mark.parametrize(("n_cards", "device"), [(1, "cuda"), (0, "mps")])
def test_a_device_that_does_not_work_gives_way_to_the_cpu(listed, monkeypatch, run, n_cards, device):
    listed(n_cards)
    break_devices(monkeypatch, device)
    status, output, errors = run(sentences(20, 1), sentences(20, 2), "--json")
    data = json.loads(output)
    assert (status, data["settings"]["device"]) == (0, "cpu")
    assert f"{device} does not work" in errors
    assert f"{device} does not work" in str(data["warnings"])


def test_a_second_card_is_taken_if_the_first_does_not_work(listed, monkeypatch):
    listed(2)
    break_devices(monkeypatch, "cuda")
    assert hardware.find_device() == "cuda:1"


def test_dropout_without_gradients_avoids_apples_fused_attention(tiny, monkeypatch):
    network = Network(find_model(tiny["gpt2"]), Readout(), Hardware("cpu", "float32"))
    batch = network.padded(network.tokenize(["late again"]))
    fused = torch.nn.functional.scaled_dot_product_attention

    def as_on_mps(*tensors, dropout_p=0, **options):
        if dropout_p and not torch.is_grad_enabled():
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout")
        return fused(*tensors, dropout_p=dropout_p, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", as_on_mps)
    with pytest.raises(ValueError, match="does not support dropout"):
        network.embed(["late again"], dropout=True)
    network.hardware, network.padded = Hardware("mps", "float32"), lambda _: batch
    first, second = (network.embed(["late again"], dropout=True) for _ in range(2))
    assert not np.allclose(first, second)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), MPS_FULL])
def test_training_shrinks_its_micro_batches_and_keeps_its_update(tiny, one_thread, error):
    def trained(room):
        network = Network(find_model(tiny["bert"]), Readout(), Hardware("cpu", "float32"), trainable=True)
        network.train = lambda mode=True: network  # with no dropout, whose draws depend on the micro-batches
        trainer, gradients = Trainer(network, Schedule(1e-3, epochs=1, batch_size=8), seed=0), []
        loss = trainer.batch_loss

        def cramped(tokens, labels):
            if len(tokens) > room:
                loss(tokens[:1], labels[:1]).backward()  # as a pass that fails halfway leaves behind
                raise error
            return loss(tokens, labels)

        trainer.batch_loss = cramped
        trainer.optimizer.register_step_pre_hook(lambda *_: gradients.append(trainer.head.grad.clone()))
        trainer.train_epoch(Labelled(sentences(8, 1), np.arange(8) % 2), 0)
        return torch.stack(gradients)

    torch.testing.assert_close(trained(2), trained(8), atol=1e-5, rtol=1e-3)
    with pytest.raises(type(error)):
        trained(0)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_vectors_in_half_precision_meet_float32_on_a_cpu_that_would_emulate_it(tmp_path, no_bfloat16, precision):
    folder = shutil.copytree(Path(__file__).with_name("released") / "vectors", tmp_path / "vectors")
    (folder / "_shift140.json").write_text((folder / "_shift140.json").read_text().replace("int8", precision))
    data = check(folder, pd.DataFrame({"text": sentences(20, 1)}), device="cpu").to_dict()
    assert (data["settings"]["precision"], data["reference"]["vector_column"]) == ("float32", "embedding")
