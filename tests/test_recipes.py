"""Each transfer recipe against a calculation in plain transformers, and learning on a tiny model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from shift140.encode.hardware import Hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.study.experiments.networks import (
    AuxiliaryTrainer,
    DelimitedPairs,
    FrozenNetwork,
    LabelWords,
    MaskedTrainer,
    SegmentedPairs,
    continue_pretraining,
    every_layer,
    next_sentence_trainer,
    with_first_layers,
)
from shift140.study.lp_ft import fine_tune
from shift140.study.runs.profiles import FEATURES
from shift140.support.errors import InputError
from shift140.train.finetune import Labelled, Trainer
from shift140.train.probe import Schedule

CPU, SCHEDULE = Hardware("cpu", "float32"), Schedule(3e-3, epochs=12, batch_size=16, decay=True)
TEXTS = ["what a good day this is", "so bad", "i love the new phone , but the battery is bad"]
PAIRS = [(TEXTS[0], TEXTS[1]), (TEXTS[2], TEXTS[0]), ("good", "bad")]
LABELS = torch.tensor([1.0, 0.0, 1.0])
FILLERS = ["the", "a", "day", "so", "my", "is", "this", "new"]


@pytest.fixture
def gpt(headed):
    return find_model(headed["gpt2"])


@pytest.fixture
def bert(headed):
    return find_model(headed["bert"])


def plain(kind, snapshot):
    return kind.from_pretrained(snapshot.folder).eval(), transformers.AutoTokenizer.from_pretrained(snapshot.folder)


def moods(size, seed):
    """Texts whose label is given by one word among fillers."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=size)
    words = [rng.permutation([*rng.choice(FILLERS, rng.integers(1, 4)), ["bad", "good"][label]]) for label in labels]
    return Labelled([" ".join(each) for each in words], labels)


def second_moods(size, seed):
    """Pairs of texts, labelled by the second alone. A model must tell where the first ends."""
    first, second = moods(size, seed + 10), moods(size, seed)
    return Labelled(list(zip(first.texts, second.texts, strict=True)), second.labels)


def learned_accuracy(trainer, task=moods):
    new = task(100, 1)
    logits = fine_tune(trainer, task(160, 0), {"new": new}, pick_on="new")["new"]
    return ((logits[-1] > 0) == new.labels).mean()


def language_loss(model, tokens):
    return torch.stack([model(ids := torch.tensor([each]), labels=ids).loss for each in tokens]).mean()


def test_the_auxiliary_loss_is_the_tasks_plus_half_the_language_models(gpt):
    trainer = AuxiliaryTrainer(Network(gpt, Readout(), CPU, trainable=True, head="next token"), SCHEDULE, 0)
    model, tokenizer = plain(transformers.GPT2LMHeadModel, gpt)
    tokens = tokenizer(TEXTS)["input_ids"]
    logits = torch.stack([model.transformer(torch.tensor([ids]))[0][0, -1] @ trainer.head for ids in tokens])
    expected = -torch.where(LABELS == 1, logits, -logits).sigmoid().log().mean() + 0.5 * language_loss(model, tokens)
    torch.testing.assert_close(trainer.batch_loss(tokens, LABELS), expected)
    assert trainer.batch_loss([[5]], LABELS[:1]).isfinite()


def test_the_auxiliary_loss_teaches_both_the_task_and_the_language(gpt):
    network = Network(gpt, Readout(), CPU, trainable=True, head="next token")
    tokens = network.tokenize(moods(50, 2).texts)
    before = language_loss(network.whole, tokens)
    assert learned_accuracy(AuxiliaryTrainer(network, SCHEDULE, 0)) > 0.95
    assert language_loss(network.whole.eval(), tokens) < 0.6 * before


def test_masking_follows_the_paper_and_spares_marks_and_padding(bert):
    trainer = MaskedTrainer(Network(bert, Readout(), CPU, trainable=True, head="masked token"), SCHEDULE, 0)
    tokens = trainer.network.tokenize(TEXTS * 2000)
    torch.manual_seed(0)
    (batch, targets), original = trainer.masked(tokens), trainer.network.padded(tokens)["input_ids"]
    chosen, hidden = targets != -100, batch["input_ids"]
    assert (original[chosen] > 4).all()
    assert (targets[chosen] == original[chosen]).all()
    assert (hidden[~chosen] == original[~chosen]).all()
    assert chosen.sum() / (original > 4).sum() == pytest.approx(0.15, abs=0.01)
    assert (hidden[chosen] == 4).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (hidden[chosen] == original[chosen]).float().mean() == pytest.approx(0.1, abs=0.02)


def test_the_masked_loss_is_transformers_own(bert, monkeypatch):
    trainer = MaskedTrainer(Network(bert, Readout(), CPU, trainable=True, head="masked token"), SCHEDULE, 0)
    torch.manual_seed(0)
    batch, targets = trainer.masked(tokens := trainer.network.tokenize(TEXTS * 4))
    monkeypatch.setattr(trainer, "masked", lambda _: (batch, targets))
    expected = plain(transformers.BertForMaskedLM, bert)[0](**batch, labels=targets).loss
    torch.testing.assert_close(trainer.batch_loss(tokens, LABELS), expected)
    targets.fill_(-100)
    assert trainer.batch_loss(tokens, LABELS) == 0


def test_continued_pretraining_learns_to_fill_a_gap(bert):
    network = Network(bert, Readout(), CPU, trainable=True, head="masked token")

    def filling():
        logits = network.whole.eval()(**network.tokenizer("what a [MASK] day this is", return_tensors="pt")).logits
        return network.tokenizer.decode(logits[0, 3].argmax())

    assert filling() != "good"
    continue_pretraining(network, TEXTS * 60, SCHEDULE, 0)
    assert filling() == "good"


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_only_the_first_layers_are_kept_and_the_rest_learn(gpt, kept, tmp_path):
    model = plain(transformers.GPT2Model, gpt)[0]
    pretrained = {name: weight + 0.01 for name, weight in model.state_dict().items()}  # no bias is as it was drawn
    model.save_pretrained(folder := shutil.copytree(gpt.folder, tmp_path / "model"), state_dict=dict(pretrained))
    network = with_first_layers(find_model(str(folder)), Readout(), CPU, kept, seed=0)
    redrawn = {name for name, weight in network.body.state_dict().items() if not weight.equal(pretrained[name])}
    assert redrawn == {name for name in pretrained if name.startswith("h.") and int(name[2]) >= kept}
    assert learned_accuracy(Trainer(network, SCHEDULE, 0)) > 0.95


@pytest.mark.parametrize("words", [(" the", " a"), (" negative", " the", " positive")])
def test_label_words_get_the_language_models_log_probabilities(gpt, words):
    model, tokenizer = plain(transformers.GPT2LMHeadModel, gpt)

    def log_probability(text, word):
        prompt, ending = tokenizer([f"{text} very", word])["input_ids"]
        ids, labels = torch.tensor([prompt + ending]), torch.tensor([[-100] * len(prompt) + ending])
        return -len(ending) * model(ids, labels=labels).loss.item()

    network = LabelWords(gpt, CPU, words=words)
    expected = [[log_probability(text, word) for word in words] for text in TEXTS]
    np.testing.assert_allclose(network.embed(TEXTS), expected, rtol=1e-4)
    assert np.isfinite(network.embed(["long " * 200, ""])).all()


def test_zero_shot_works_once_the_language_model_has_read_such_sentences(gpt):
    network, read, new = LabelWords(gpt, CPU), moods(400, 0), moods(100, 1)
    sentences = [
        f"{text} very {['negative', 'positive'][label]}" for text, label in zip(read.texts, read.labels, strict=True)
    ]
    optimizer, tokens = torch.optim.Adam(network.parameters(), 3e-3), network.tokenize(sentences)
    for step in range(300):
        batch = network.padded(tokens[step % 20 :: 20])
        network.whole(
            **batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        ).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (network.embed(new.texts).argmax(axis=1) == new.labels).mean() > 0.95


def test_a_delimited_pair_has_three_new_marks_and_is_cut_at_its_longer_text(gpt):
    network = DelimitedPairs(gpt, CPU, seed=0)
    first, second = network.tokenizer(list(PAIRS[0]))["input_ids"]
    assert network.tokenize(PAIRS[:1]) == [[600, *first, 601, *second, 602]]
    long, short = "good " * 99, TEXTS[1]
    cut = network.tokenize([(long, short), (short, long), (long, long)])
    assert [(len(ids), ids.index(601)) for ids in cut] == [(64, 62 - len(second)), (64, 1 + len(second)), (64, 31)]


def test_the_delimiter_is_learned_with_the_task(gpt):
    network = DelimitedPairs(gpt, CPU, seed=0)
    before = network.body.wte.weight[network.delimiter].clone()
    assert learned_accuracy(Trainer(network, replace(SCHEDULE, epochs=30), 0), second_moods) > 0.95
    assert not network.body.wte.weight[network.delimiter].allclose(before, atol=1e-3)


def test_segmented_pairs_are_berts_own(bert):
    model, tokenizer = plain(transformers.BertModel, bert)
    expected = [model(**tokenizer(*pair, return_tensors="pt"))[0][0, 0].detach() for pair in PAIRS]
    network = SegmentedPairs(bert, CPU)
    np.testing.assert_allclose(network.embed(PAIRS), np.stack(expected), atol=1e-5)
    assert network.tokenize([("a [SEP] day", "good")])[0].count(tokenizer.sep_token_id) == 2
    assert learned_accuracy(Trainer(network, SCHEDULE, 0), second_moods) > 0.95


def test_the_next_sentence_loss_is_transformers_own_and_is_learned(bert):
    model, tokenizer = plain(transformers.BertForNextSentencePrediction, bert)
    trainer = next_sentence_trainer(bert, CPU, SCHEDULE, 0)
    expected = model(**tokenizer(PAIRS, padding=True, return_tensors="pt"), labels=1 - LABELS.long()).loss
    torch.testing.assert_close(trainer.batch_loss(trainer.network.tokenize(PAIRS), LABELS), expected)
    assert learned_accuracy(trainer, second_moods) > 0.95
    assert trainer.head.tolist() == [1, -1]


def test_frozen_features_are_the_layers_that_they_name(bert):
    model, tokenizer = plain(transformers.BertModel, bert)
    outputs = [model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True) for text in TEXTS]
    layers = np.array([[states[0].mean(dim=0).detach() for states in output.hidden_states] for output in outputs])
    expected = {
        "embeddings": layers[:, 0],
        "second_to_last": layers[:, 4],
        "last": layers[:, 5],
        "sum_four": layers[:, [2, 3, 4, 5]].mean(axis=1),
        "join_four": np.hstack([layers[:, layer] for layer in (2, 3, 4, 5)]),
        "sum_all": layers[:, [1, 2, 3, 4, 5]].mean(axis=1),
    }
    network = FrozenNetwork(bert, CPU)
    for name, features in FEATURES.items():
        network.read(features)
        np.testing.assert_allclose(network.embed(TEXTS), expected[name], atol=2e-3)
    np.testing.assert_allclose(every_layer(bert, CPU, TEXTS), layers.swapaxes(0, 1), atol=2e-3)


def test_every_layer_keeps_no_tokens_states(bert, monkeypatch):
    networks, read = set(), FrozenNetwork.read
    monkeypatch.setattr(FrozenNetwork, "read", lambda network, *args: (networks.add(network), read(network, *args)))
    every_layer(bert, CPU, TEXTS)
    assert [len(network._states) for network in networks] == [0]


@torch.no_grad()
def test_the_bilstm_reads_each_texts_weighted_layers_and_no_padding(bert):
    (model, tokenizer), network = plain(transformers.BertModel, bert), FrozenNetwork(bert, CPU)
    network.read(FEATURES["sum_four"], lstm_width=8)
    network.reader.shares.copy_((shares := torch.tensor([0.1, 0.2, 0.3, 0.4])).log())
    lstm = torch.nn.LSTM(32, 4, num_layers=2, bidirectional=True)
    lstm.load_state_dict(network.reader.lstm.state_dict())
    for text, vector in zip(TEXTS, network.embed(TEXTS), strict=True):
        layers = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[-4:]
        mixed = sum(share * states[0] for share, states in zip(shares, layers, strict=True))
        np.testing.assert_allclose(vector, lstm(mixed)[0].mean(dim=0), atol=1e-3)


@pytest.mark.parametrize("lstm_width", [0, 16])
def test_heads_learn_on_frozen_features_which_are_computed_once(bert, lstm_width):
    network, passed = FrozenNetwork(bert, CPU), []
    before = {name: weight.clone() for name, weight in network.body.state_dict().items()}
    network.body.register_forward_hook(lambda body, _, output: passed.extend([body.training] * len(output[0])))
    for features in FEATURES.values():
        network.read(features, lstm_width)
        assert learned_accuracy(Trainer(network, Schedule(0.01 if lstm_width else 0.3, 12, 16, decay=True), 0)) > 0.9, (
            features
        )
        assert not features.is_sum or network.reader.shares.std() > 0
    assert len(passed) <= 1 + 160 + 100
    assert not any(passed)
    torch.testing.assert_close(network.body.state_dict(), before, rtol=0, atol=0)


def test_a_model_that_lacks_the_head_or_the_layers_is_refused(gpt, bert, tiny):
    for snapshot, head in [(gpt, "masked token"), (gpt, "next sentence"), (bert, "next token")]:
        with pytest.raises(InputError, match=f"not made to predict the {head}"):
            Network(snapshot, Readout(), CPU, head=head)
    with pytest.raises(InputError, match="its weights lack cls"):
        Network(find_model(tiny["bert"]), Readout(), CPU, head="masked token")
    with pytest.raises(InputError, match="Cannot keep 3 layers"):
        with_first_layers(gpt, Readout(), CPU, 3, seed=0)
