"""`shift140.embed` against plain transformers and sentence-transformers, one text at a time."""

import errno
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ARCHITECTURES, DECODERS
from huggingface_hub import constants as hub_constants
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer

from shift140 import InputError, embed
from shift140.encode import hardware, snapshot
from shift140.encode.bert import Bert, tolerates_int8
from shift140.encode.encoder import open_encoder
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.study.runs.profiles import GPT2, MINILM
from shift140.support.errors import Note, UnavailableError

pytestmark = pytest.mark.usefixtures("float32", "one_thread")

TEXTS = ["ok", "The tram was late again, and then it began to rain on all of us", "ends in a space ", "café £5", "ok"]
POOLINGS = {"last": lambda states: states[-1], "first": lambda states: states[0], "mean": lambda states: states.mean(0)}


@torch.no_grad()
def one_at_a_time(model, texts, pooling, layer=-1):
    folder = find_model(model).folder
    tokenizer, body = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    body = body.get_encoder() if body.config.is_encoder_decoder else body
    outputs = [body(tokenizer(text, return_tensors="pt")["input_ids"], output_hidden_states=True) for text in texts]
    return np.stack([POOLINGS[pooling](output.hidden_states[layer][0]) for output in outputs])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("pooling", "layer"), [("last", -1), ("first", -1), ("mean", -1), ("mean", 0), ("last", 1), ("mean", -2)]
)
def test_matches_transformers(tiny, architecture, pooling, layer):
    vectors = embed(TEXTS, model=tiny[architecture], pooling=pooling, layer=layer)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, one_at_a_time(tiny[architecture], TEXTS, pooling, layer), atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_default_pooling_suits_the_architecture(tiny, architecture):
    expected = one_at_a_time(tiny[architecture], TEXTS, "last" if architecture in DECODERS else "mean")
    np.testing.assert_allclose(embed(TEXTS, model=tiny[architecture]), expected, atol=1e-4)


def test_matches_the_real_gpt2():
    np.testing.assert_allclose(embed(TEXTS, model=GPT2), one_at_a_time(GPT2, TEXTS, "last"), atol=1e-3, rtol=1e-4)


def test_matches_the_real_minilm_beyond_its_length_limit():
    texts = [*TEXTS, "", "word " * 300 + "and an ending that is cut"]
    reference = SentenceTransformer(str(find_model(MINILM).folder), local_files_only=True)
    np.testing.assert_allclose(embed(texts), [reference.encode(text) for text in texts], atol=1e-5)


@pytest.mark.parametrize("mode", ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken", ("mean", "cls")])
def test_honours_a_sentence_transformers_recipe(tiny, tmp_path, mode):
    pooling = modules.Pooling(32, pooling_mode=mode)
    steps = [
        modules.Transformer(tiny["roberta"], max_seq_length=12),
        pooling,
        modules.Dense(pooling.get_embedding_dimension(), 8),
    ]
    if mode != "mean_sqrt_len_tokens":
        steps.append(modules.Normalize())
    reference = SentenceTransformer(modules=steps, prompts={"query": "q: "}, default_prompt_name="query")
    reference.save(str(tmp_path / "model"), create_model_card=False)
    np.testing.assert_allclose(
        embed(TEXTS, model=tmp_path / "model"), [reference.encode(text) for text in TEXTS], atol=1e-4
    )


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "roberta", "bart"])
def test_empty_and_overlong_texts_get_vectors(tiny, architecture):
    vectors = embed(["", "rain " * 500, "rain " * 600], model=tiny[architecture])
    assert np.isfinite(vectors).all()
    np.testing.assert_allclose(vectors[1], vectors[2], atol=1e-5)
    assert embed([], model=tiny[architecture]).shape == (0, 32)


def test_batch_size_does_not_matter(tiny, example):
    network = Network(find_model(tiny["gpt2"]), Readout(), hardware.detect_hardware())
    vectors, sizes = [], [[], [], []]
    for token_budget, batches in zip((1, 200, 5000), sizes, strict=True):
        network.token_budget = token_budget
        vectors.append(network.embed(example.target["text"].tolist(), advance=batches.append))
    assert 1 == max(sizes[0]) < max(sizes[1]) < max(sizes[2])
    np.testing.assert_allclose(vectors[1:], [vectors[0]] * 2, atol=1e-4)


def test_bfloat16_is_close_and_cached_apart(tiny, monkeypatch):
    exact = embed(TEXTS, model=tiny["gpt2"], device="cpu")
    monkeypatch.setattr(hardware, "_has_bfloat16", lambda device: True)
    rounded = embed(TEXTS, model=tiny["gpt2"], device="cpu")
    assert rounded.dtype == np.float32
    assert 0 < np.abs(rounded - exact).max() < 0.1


@pytest.mark.parametrize("options", [{}, {"pooling": "first", "layer": 2}, {"max_length": 6}])
def test_the_graph_gives_torchs_vectors(options):
    texts = [*TEXTS, "", "公交车 🚌", "word " * 300]
    encoder = open_encoder(find_model(MINILM), Readout(**options), "cpu", "float32", cache=False)
    assert isinstance(encoder.engine, Bert)
    np.testing.assert_allclose(encoder.embed(texts), encoder.network.embed(texts), atol=2e-5)


def test_int8_is_close_cached_apart_and_independent_of_the_batch(example):
    texts = example.target["text"].tolist()
    exact, rounded = (embed(texts, precision=precision) for precision in ("float32", "int8"))
    assert 0.99 < np.median((exact * rounded).sum(axis=1)) < 0.9999
    for size in (1, 7):
        parts = [embed(texts[start : start + size], precision="int8", cache=False) for start in (0, 50)]
        assert (np.vstack(parts) == np.vstack([rounded[:size], rounded[50 : 50 + size]])).all()


def test_a_model_with_outlier_activations_is_not_quantised(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("shift140.encode.encoder.tolerates_int8", tolerates_int8)  # which `float32` replaces
    folder = shutil.copytree(tiny["bert"], tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    for name in weights:
        if name.startswith("encoder") and weights[name].ndim == 2:
            weights[name] *= 20
    weights["embeddings.LayerNorm.bias"][0] = 1000  # one huge activation, which the next layer ignores
    for role in ("query", "key", "value"):
        weights[f"encoder.layer.0.attention.self.{role}.weight"][:, 0] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    encoders = [open_encoder(find_model(str(model)), Readout(), "cpu") for model in (tiny["bert"], folder)]
    assert [encoder.hardware.precision for encoder in encoders] == ["int8", "float32"]


def test_layers_after_the_one_that_is_read_are_dropped():
    network = Network(find_model(MINILM), Readout(layer=2), hardware.detect_hardware())
    assert len(network.body.encoder.layer) == 3
    np.testing.assert_allclose(network.embed(TEXTS), one_at_a_time(MINILM, TEXTS, "mean", 2), atol=1e-4)


def test_batches_shrink_when_memory_runs_out(tiny, example, monkeypatch):
    network = Network(find_model(tiny["gpt2"]), Readout(), hardware.detect_hardware())
    texts = example.target["text"].tolist()
    expected = network.embed(texts)
    forward, refused = network.forward, []

    def cramped(tokens):
        if len(tokens) * len(tokens[0]) > room:
            refused.append(len(tokens))
            raise torch.OutOfMemoryError
        return forward(tokens)

    monkeypatch.setattr(network, "forward", cramped)
    room = 200
    np.testing.assert_allclose(network.embed(texts), expected, atol=1e-4)
    assert 0 < len(refused) <= 3
    room = 1
    with pytest.raises(torch.OutOfMemoryError):
        network.embed(texts)


def test_random_weights_follow_their_seed_and_the_study(tiny):
    state = torch.get_rng_state()
    first, again, other = (embed(TEXTS, model=tiny["gpt2"], random_seed=seed, cache=False) for seed in (0, 0, 1))
    assert (first == again).all()
    assert not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())

    block = Network(find_model(tiny["gpt2"]), Readout(random_seed=0), hardware.detect_hardware()).body.h[0]
    assert block.mlp.c_fc.weight.std().item() == pytest.approx(0.02, rel=0.05)
    assert block.mlp.c_proj.weight.std().item() == pytest.approx(0.02 / np.sqrt(4), rel=0.05)  # four residual layers


def test_the_cache_embeds_only_what_is_new_and_holds_no_text(tiny, monkeypatch, own_cache):
    first = embed(TEXTS, model=tiny["gpt2"])
    seen, original = [], Network.embed
    monkeypatch.setattr(
        Network, "embed", lambda self, texts, **options: seen.extend(texts) or original(self, texts, **options)
    )
    second = embed(["new", *TEXTS], model=tiny["gpt2"])
    assert seen == ["new"]
    assert (second[1:] == first).all()
    stored = [path.read_bytes() for path in own_cache.rglob("*") if path.is_file()]
    assert len(stored) == 3  # the settings and two shards
    assert not any(b"tram" in content for content in stored)


@pytest.mark.parametrize("setting", [{"pooling": "mean"}, {"layer": 1}, {"max_length": 2}, {"random_seed": 0}])
def test_the_cache_keeps_settings_apart(tiny, setting):
    assert not np.allclose(embed(TEXTS, model=tiny["gpt2"]), embed(TEXTS, model=tiny["gpt2"], **setting))


def test_the_cache_notices_new_weights_in_the_same_folder(tiny, tmp_path):
    folder = shutil.copytree(tiny["gpt2"], tmp_path / "model")
    before = embed(TEXTS, model=folder)
    weights = {name: 2 * weight for name, weight in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert not np.allclose(before, embed(TEXTS, model=folder))


def test_a_series_is_read_in_order_whatever_its_index(tiny):
    series = pd.Series(TEXTS, index=[90, 4, 17, 0, 1])
    assert (embed(series, model=tiny["bert"]) == embed(TEXTS, model=tiny["bert"])).all()


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one string", {}, "list or a column"),
        (pd.DataFrame({"text": TEXTS}), {}, "not a DataFrame"),
        (["ok", None], {}, r"texts\[1\] is None"),
        (["\udce9"], {}, "not valid Unicode"),
        (TEXTS, {"pooling": "max"}, "pooling must be"),
        (TEXTS, {"layer": 3}, "from -3 to 2"),
        (TEXTS, {"max_length": 65}, "from 1 to 64"),
        (TEXTS, {"precision": "int4"}, "precision must be one of"),
        (TEXTS, {"precision": "int8"}, "plain BERT"),
        (TEXTS, {"device": "cuda:99"}, "choose from"),
    ],
)
def test_bad_arguments_name_the_cause(tiny, texts, options, message):
    with pytest.raises(InputError, match=message):
        embed(texts, model=tiny["gpt2"], **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: weights.rename(weights.with_name("pytorch_model.bin")), "pickled weights are never loaded"),
        (lambda weights: save_file({"wte.weight": torch.zeros(600, 32)}, weights, {"format": "pt"}), "weights lack"),
        (lambda weights: weights.write_bytes(weights.read_bytes()[:5000]), "Cannot load model"),
        (lambda weights: [path.unlink() for path in weights.parent.glob("tokenizer*")], "no vocabulary"),
    ],
)
def test_a_damaged_model_is_refused(tiny, tmp_path, damage, message):
    folder = Path(shutil.copytree(tiny["gpt2"], tmp_path / "model"))
    damage(folder / "model.safetensors")
    with pytest.raises(InputError, match=message):
        embed(TEXTS, model=folder)


@pytest.mark.parametrize("fault", ["blocked", "full", "unreadable"])
def test_a_cache_that_fails_is_reported_and_done_without(tiny, own_cache, monkeypatch, fault):
    def fill_the_disk(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = embed(TEXTS, model=tiny["bert"], cache=False)
    encoder = open_encoder(find_model(tiny["bert"]), Readout())
    path = encoder.cache.folder
    if fault == "blocked":
        own_cache.write_text("A file stands where the folder should be.")
    elif fault == "full":
        monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    else:
        path /= "shard.safetensors"
        path.mkdir(parents=True)
    cause = {"blocked": "Not a directory", "full": "No space left on device", "unreadable": "Is a directory"}[fault]

    np.testing.assert_array_equal(encoder.embed(TEXTS), expected)
    assert encoder.notes == [Note("no cache", path=path, cause=cause)]
    assert not list(own_cache.parent.rglob("*.partial"))
    with pytest.warns(RuntimeWarning, match=re.escape(f"{path} ({cause})")):
        np.testing.assert_array_equal(embed(TEXTS, model=tiny["bert"]), expected)


def test_a_cache_that_works_reports_nothing(tiny):
    encoder = open_encoder(find_model(tiny["bert"]), Readout())
    encoder.embed(TEXTS)
    assert encoder.notes == []


@pytest.fixture
def hub(monkeypatch):
    """A Hub on this machine, which answers every request with its `status`."""

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(server.status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(hub_constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub_constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (401, r"needs you to sign in \(401\).* run `hf auth login`"),
        (403, r"denies you access \(403\).* get access on its page"),
        (404, r"no such name or revision \(404\). Check them"),
        (429, r"too many requests from you \(429\). Wait"),
        (503, r"the error 503. Try again later"),
    ],
)
def test_the_hubs_refusal_is_a_sentence(hub, status, message):
    hub.status = status
    with pytest.raises(UnavailableError, match=rf"^Cannot fetch model absent/model, .*{message}.*\.$"):
        find_model("absent/model")


def test_an_unreachable_hub_says_what_to_download(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UnavailableError, match=r"cannot be reached .* `hf download absent/model`"):
        find_model("absent/model")


def test_a_misspelt_folder_is_not_blamed_on_the_hub(hub):
    with pytest.raises(UnavailableError, match=r"neither a folder nor cached.* Check its spelling"):
        find_model("./no/such/folder")


def test_offline_a_cached_model_works_and_another_says_what_to_download(monkeypatch):
    online = find_model(MINILM)
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)
    snapshot._from_hub.cache_clear()
    assert find_model(MINILM) == online
    with pytest.raises(UnavailableError, match=r"HF_HUB_OFFLINE is set.* `hf download absent/model`"):
        find_model("absent/model")
