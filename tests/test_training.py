"""Probes and fine-tuning against the study's protocol written plainly in torch and transformers."""

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoTokenizer, GPT2ForSequenceClassification

from shift140.encode.hardware import Hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.study.lp_ft import fine_tune, train_probes
from shift140.train import finetune
from shift140.train.finetune import Labelled, Trainer
from shift140.train.probe import Schedule, accuracy_by_epoch, best_epoch

pytestmark = pytest.mark.usefixtures("one_thread")


def train_plainly(parameters, logit_of, labels, orders, learning_rate):
    """The study's loop. Yields after each epoch."""
    optimizer = torch.optim.Adam(parameters, learning_rate, betas=(0.9, 0.999), eps=1e-8)
    ramp = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.33, end_factor=1.0, total_iters=5)
    for order in orders:
        for row in order:
            optimizer.zero_grad()
            logit = logit_of(row)
            nn.BCEWithLogitsLoss()(logit, torch.tensor(labels[row], dtype=logit.dtype)).backward()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
        ramp.step()
        yield


def make_trainer(model, schedule, precision="float32"):
    network = Network(find_model(model), Readout("last"), Hardware("cpu", precision), trainable=True)
    return Trainer(network, schedule, seed=3)


@pytest.fixture
def reviews(example):
    return Labelled(example.target["text"].tolist()[:20], example.target["label"].to_numpy()[:20])


def test_a_probe_takes_torchs_steps():
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 3, size=(7, 30, 6)).astype(np.float32)  # new each epoch, and long enough to be clipped
    labels = rng.integers(0, 2, size=30)
    ours = train_probes(vectors.__getitem__, np.arange(30)[None], labels[None], [5], Schedule(1e-2, epochs=7))[0]

    rng = np.random.default_rng(5)
    weight = nn.Parameter(torch.tensor(rng.normal(0, 0.02, 6)))
    orders = [30 * epoch + rng.permutation(30) for epoch in range(7)]
    rows = torch.tensor(vectors).double().flatten(end_dim=1)
    epochs = train_plainly([weight], lambda row: rows[row] @ weight, np.tile(labels, 7), orders, 1e-2)
    np.testing.assert_allclose(ours, [weight.detach().numpy().copy() for _ in epochs], atol=1e-9)


def test_fine_tuning_matches_gpt2_for_sequence_classification(tiny, reviews, tmp_path, monkeypatch):
    monkeypatch.setattr(finetune, "shuffled_batches", lambda lengths, size, rng: np.arange(len(lengths))[:, None])
    trainer = make_trainer(tiny["gpt2"], Schedule(1e-3, epochs=3))
    plain = GPT2ForSequenceClassification.from_pretrained(tiny["gpt2"], num_labels=1).eval()
    plain.score.weight.data[0] = trainer.head.data
    monkeypatch.setattr(trainer.network, "train", lambda mode=True: None)  # no dropout on either side
    ours = fine_tune(trainer, reviews, {"train": reviews}, pick_on="train", checkpoint=tmp_path / "checkpoint")["train"]

    tokenizer = AutoTokenizer.from_pretrained(tiny["gpt2"])

    def logit_of(row):
        return plain(tokenizer(reviews.texts[row], return_tensors="pt")["input_ids"]).logits[0, 0]

    epochs = train_plainly(list(plain.parameters()), logit_of, reviews.labels, [range(20)] * 3, 1e-3)
    np.testing.assert_allclose(ours, [[logit_of(row).item() for row in range(20)] for _ in epochs], atol=1e-3)


def test_gradient_accumulation_gives_the_gradient_of_the_whole_batch(tiny, reviews, monkeypatch):
    def gradient_and_passes(token_budget):
        trainer, passes = make_trainer(tiny["gpt2"], Schedule(1e-3, batch_size=20)), []
        trainer.network.token_budget = token_budget
        trainer.network.register_forward_hook(lambda *_: passes.append(1))
        monkeypatch.setattr(trainer.network, "train", lambda mode=True: None)
        monkeypatch.setattr(finetune, "MAX_GRADIENT_NORM", np.inf)  # clipping would hide a wrong scale
        monkeypatch.setattr(trainer.optimizer, "zero_grad", lambda: None)
        trainer.train_epoch(reviews, 0)
        return torch.cat([weight.grad.flatten() for weight in trainer.parameters]), len(passes)

    whole, one = gradient_and_passes(10_000)
    accumulated, many = gradient_and_passes(50)
    assert one == 1 < many < 20
    torch.testing.assert_close(accumulated, whole)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_fine_tuning_learns_with_dropout_and_scores_without(tiny, reviews, tmp_path, precision):
    trainer, modes = make_trainer(tiny["gpt2"], Schedule(2e-3, epochs=20, batch_size=4, decay=True), precision), set()
    trainer.network.body.drop.register_forward_hook(
        lambda layer, *_: modes.add((layer.training, torch.is_grad_enabled()))
    )
    logits = fine_tune(trainer, reviews, {"train": reviews}, pick_on="train", checkpoint=tmp_path / "checkpoint")
    assert accuracy_by_epoch(logits["train"], reviews.labels)[-1] == 1
    assert modes == {(True, True), (False, False)}


@pytest.mark.parametrize("stop_before", [1, 4])
def test_a_resumed_run_equals_an_unbroken_one_and_ends_on_its_best_epoch(tiny, reviews, tmp_path, stop_before):
    # Learning makes these labels less right, so the best epoch is an early one that the checkpoint must carry.
    scored = {"validation": Labelled(reviews.texts, 1 - reviews.labels)}

    def run(name, stop_before=None):
        trainer, epochs = make_trainer(tiny["gpt2"], Schedule(3e-3, epochs=5, batch_size=4)), []

        def train_epoch(train, epoch):
            if epoch == stop_before:
                raise KeyboardInterrupt
            epochs.append(epoch)
            Trainer.train_epoch(trainer, train, epoch)

        trainer.train_epoch = train_epoch
        logits = fine_tune(trainer, reviews, scored, pick_on="validation", checkpoint=tmp_path / name)["validation"]
        return logits, trainer.logits(reviews.texts).numpy(), epochs

    unbroken, _, _ = run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("broken", stop_before)
    resumed, final, epochs = run("broken")

    best = best_epoch(unbroken, scored["validation"].labels)
    assert best < 3
    assert epochs == list(range(stop_before, 5))
    np.testing.assert_allclose(resumed, unbroken, atol=1e-6)
    np.testing.assert_allclose(final, unbroken[best], atol=1e-6)
