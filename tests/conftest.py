"""Tiny models of each architecture, and a cache of its own for every test."""

import gc
import os
import shutil
import sys
from functools import cache, lru_cache

import pandas as pd
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import HashingVectorizer
from stand_ins import VOCABULARY, bert_tokenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from shift140 import cli
from shift140.encode import concepts, encoder, hardware, snapshot
from shift140.study.runs.corpus import load_corpus
from shift140.support.startup import collect_seldom

BERT_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
ARCHITECTURES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64, "bos_token_id": 2, "eos_token_id": 2},
    "llama": BERT_SIZES | {"max_position_embeddings": 64},
    "falcon": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "alibi": True},
    "bert": BERT_SIZES | {"max_position_embeddings": 64},
    "roberta": BERT_SIZES | {"max_position_embeddings": 66},
    "t5": {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 2, "num_heads": 2},
    "bart": {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "max_position_embeddings": 64},
}
DECODERS = ("gpt2", "llama", "falcon")
SLOWEST = (
    "test_package.py",
    "test_shift_test.py",
    "test_ray.py",
    "test_reproduce.py",
    "test_paper.py",
    "test_atlas.py",
    "test_report.py",
)
is_familiar, shared_bert = cache(snapshot.is_familiar), lru_cache(maxsize=4)(encoder.Bert)


def pytest_configure(config):
    collect_seldom()
    config.option.loadscopereorder = False  # xdist would leave the files of few tests, which are slowest, until last


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: SLOWEST.index(item.path.name) if item.path.name in SLOWEST else len(SLOWEST))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that torch and transformers define


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The test runs in a folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFT140_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch, request):
    """The tests expect a CPU's figures, also on a machine with a GPU. Only `test_cuda.py` uses one."""
    if request.path.name != "test_cuda.py":
        monkeypatch.setattr(hardware, "_may_have_gpu", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the commands that a test starts


@pytest.fixture(autouse=True)
def loaded_once(monkeypatch):
    """Tests share the weights and the graph of a BERT, which are the same for a revision, but never its vectors."""
    monkeypatch.setattr(encoder, "Bert", shared_bert)


@pytest.fixture(autouse=True)
def no_set_is_small(monkeypatch):
    """Every test's set would get the larger encoders, which take seconds to load."""
    monkeypatch.setattr("shift140.advice.budget.SMALL_SET", 0)


@pytest.fixture
def no_bfloat16(monkeypatch):
    """Torch runs in float32 on every CPU, since bfloat16 rounds by more than close comparisons allow."""
    monkeypatch.setattr(hardware, "_has_bfloat16", lambda device: False)


@pytest.fixture
def float32(monkeypatch, no_bfloat16):
    """Exact comparisons need float32, whatever this machine prefers."""
    monkeypatch.setattr(encoder, "tolerates_int8", lambda snapshot, readout: False)


@pytest.fixture
def hashed(monkeypatch, request):
    """Hashed words stand in for the model's vectors, so that many tests can run. A file may set its own `WIDTH`."""
    hashing = HashingVectorizer(n_features=getattr(request.module, "WIDTH", 32))
    monkeypatch.setattr(encoder.Encoder, "embed", lambda _, texts: hashing.transform(["", *texts]).toarray()[1:])
    if not getattr(request.module, "HAS_CONCEPTS", False):  # hashed words have no meaning to name
        monkeypatch.setattr(concepts, "built_in_concepts", tuple)
    monkeypatch.setattr(snapshot, "is_familiar", is_familiar)  # or each check would parse the unused model's tokenizer


@pytest.fixture
def few_shuffles(monkeypatch):
    """For tests that need a check, and no p-value below 0.01."""
    for flow in ("test", "check"):
        monkeypatch.setattr(f"shift140.flows.{flow}.permutations_for", lambda alpha: 99)


@pytest.fixture
def one_thread():
    """A tiny model gains nothing from torch's threads, which wait long for each other when the cores are shared."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def call(monkeypatch, capsys):
    """Run the program in this process; returns its status, output and errors."""
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["shift140", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def run(call, hashed, here):
    """The same for `shift140 check` on two tables, or two lists of texts."""

    def run(reference, current, *options):
        for name, table in {"a.csv": reference, "b.csv": current}.items():
            pd.DataFrame(table if isinstance(table, dict) else {"text": table}).to_csv(name, index=False)
        return call("check", "a.csv", "b.csv", *options)

    return run


@pytest.fixture
def quarto():
    if not shutil.which("quarto") and not os.environ.get("CI"):
        pytest.skip("Quarto is not on PATH")


@pytest.fixture(scope="session")
def example():
    return load_corpus("example")


def make_tokenizer(texts, *, is_decoder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    specials = ["<s>", "<pad>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    if is_decoder:  # like GPT-2's: no padding token, and often set to pad on the left
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", padding_side="left")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", pad_token="<pad>")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, example):
    """The folder of a tiny model, by architecture."""
    root = tmp_path_factory.mktemp("models")
    for name, sizes in ARCHITECTURES.items():
        torch.manual_seed(99)
        config = transformers.AutoConfig.for_model(name, vocab_size=VOCABULARY, **sizes)
        transformers.AutoModel.from_config(config).save_pretrained(root / name)
        make_tokenizer([*example.source["text"], *example.target["text"]], is_decoder=name in DECODERS).save_pretrained(
            root / name
        )
    return {name: str(root / name) for name in ARCHITECTURES}


@pytest.fixture(scope="session")
def headed(tmp_path_factory, example, tiny):
    """A tiny GPT-2 and a tiny BERT of five layers, with the heads and marks that they are pre-trained with."""
    root = tmp_path_factory.mktemp("headed")
    tokenizer = bert_tokenizer([*example.source["text"], *example.target["text"]])
    tokenizer.save_pretrained(root / "bert")
    transformers.AutoTokenizer.from_pretrained(tiny["gpt2"]).save_pretrained(root / "gpt2")
    torch.manual_seed(99)
    bert = ARCHITECTURES["bert"] | {"num_hidden_layers": 5, "vocab_size": len(tokenizer), "initializer_range": 0.1}
    transformers.BertForPreTraining(transformers.BertConfig(**bert)).save_pretrained(root / "bert")
    transformers.GPT2LMHeadModel(transformers.AutoConfig.from_pretrained(tiny["gpt2"])).save_pretrained(root / "gpt2")
    return {name: str(root / name) for name in ("gpt2", "bert")}
