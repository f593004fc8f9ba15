"""Each way to save a model gives sentence-transformers' or transformers' own vectors, or one line that says why not."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import BERT_SIZES, VOCABULARY
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sentence_transformer.modules.tokenizer import WhitespaceTokenizer
from tokenizers import Tokenizer

from shift140 import InputError, embed, load_model
from shift140.encode.bert import Bert
from shift140.encode.encoder import is_out_of_vocabulary, is_truncated, open_encoder, reopen_encoder
from shift140.encode.hardware import Hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model, find_revision
from shift140.inputs.embedded import Origin
from shift140.train.classifier import Classifier
from shift140.train.finetune import Labelled, Trainer
from shift140.train.probe import Schedule

pytestmark = pytest.mark.usefixtures("float32", "one_thread")

TEXTS = ["So Good", "The Tram was LATE again, and then it began to rain on all of us", "Café  £5 公交车 [MASK] day "]
CPU = Hardware("cpu", "float32")
CHAT = "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
SIZES = BERT_SIZES | {"vocab_size": VOCABULARY}
PICTURES = BERT_SIZES | {"image_size": 8, "patch_size": 4}
RELEASED = Path(__file__).with_name("released_encoder")  # made by version 0.1


def edit(path, *keys, **settings):
    """Change a JSON file, at the place that `keys` lead to."""
    whole = part = json.loads(path.read_bytes()) if path.exists() else {}
    for key in keys:
        part = part[key]
    part.update(settings)
    path.write_text(json.dumps(whole))


def open_exact(folder, **readout):
    return open_encoder(find_model(str(folder)), Readout(**readout), "cpu", "float32", cache=False)


def assert_as_sentence_transformers(folder, texts=TEXTS):
    reference = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    encoder = open_exact(folder)
    np.testing.assert_allclose(encoder.embed(texts), [reference.encode(text) for text in texts], atol=2e-5)
    return encoder


def refusal(folder, **options):
    with pytest.raises(InputError) as caught:
        embed(TEXTS, model=folder, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def saved(tmp_path):
    """Saves sentence-transformers modules as a model, and returns its folder."""
    torch.manual_seed(0)

    def saved(*steps, **options):
        SentenceTransformer(modules=steps, **options).save(str(tmp_path / "model"), create_model_card=False)
        return tmp_path / "model"

    return saved


@pytest.fixture
def bert(saved, headed):
    """A BERT laid out like the default model."""
    return saved(modules.Transformer(headed["bert"]), modules.Pooling(32), modules.Normalize())


@pytest.fixture
def plain(tmp_path, tiny):
    """Saves a random transformers model with a tokenizer, and returns its folder."""

    def plain(model_class, **settings):
        torch.manual_seed(0)
        model_class(model_class.config_class(**settings)).save_pretrained(tmp_path / "plain")
        for path in Path(tiny["bert"]).glob("tokenizer*"):
            shutil.copy(path, tmp_path / "plain")
        return tmp_path / "plain"

    return plain


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"sentence_bert_config.json": {"max_seq_length": 6}},
        {"tokenizer_config.json": {"model_max_length": 6}},
        {"1_Pooling/config.json": {"pooling_mode": "cls"}},
        {"config_sentence_transformers.json": {"prompts": {"query": "day: "}, "default_prompt_name": "query"}},
        {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False}},
    ],
    ids=str,
)
def test_a_layout_that_we_know_runs_on_the_graph(bert, edits):
    for file, settings in edits.items():
        edit(bert / file, **settings)
    assert isinstance(assert_as_sentence_transformers(bert).engine, Bert)


def test_a_cased_bert_that_asks_for_lower_case_runs_on_the_graph(bert):
    edit(bert / "tokenizer_config.json", do_lower_case=False)
    edit(bert / "tokenizer.json", "normalizer", lowercase=False)
    edit(bert / "sentence_bert_config.json", do_lower_case=True)
    assert isinstance(assert_as_sentence_transformers(bert).engine, Bert)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"strip_accents": False}),
        ("tokenizer_config.json", {"tokenize_chinese_chars": False}),
        ("tokenizer_config.json", {"split_special_tokens": True}),
        ("tokenizer_config.json", {"cls_token": "[MASK]"}),
        ("tokenizer_config.json", {"additional_special_tokens": ["a"]}),
        ("special_tokens_map.json", {"sep_token": "[PAD]"}),
        ("sentence_bert_config.json", {"tokenizer_args": {"model_max_length": 6}}),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 6}}}),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"add_special_tokens": False}}}),
        ("sentence_bert_config.json", {"config_args": {"num_hidden_layers": 2}}),
        ("config_sentence_transformers.json", {"truncate_dim": 8}),
        ("config_sentence_transformers.json", {"model_type": "CrossEncoder"}),
        ("2_Normalize/config.json", {"module_input_name": "token_embeddings", "module_output_name": "unused"}),
    ],
    ids=str,
)
def test_a_setting_that_we_do_not_know_is_left_to_the_library_and_marked(bert, file, settings):
    before = open_exact(bert).embed(TEXTS)
    edit(bert / file, **settings)
    encoder = assert_as_sentence_transformers(bert)
    after = encoder.embed(TEXTS)
    assert after.shape != before.shape or not np.allclose(after, before, atol=1e-4), "the setting must matter"
    assert encoder.snapshot.revision.startswith("v2:")


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        (["normalizer"], {"lowercase": False}),
        (["model"], {"max_input_chars_per_word": 3}),
        ([], {"pre_tokenizer": {"type": "WhitespaceSplit"}}),
        ([], {"post_processor": None}),
        ([], {"truncation": {"direction": "Left", "max_length": 6, "strategy": "LongestFirst", "stride": 0}}),
    ],
    ids=str,
)
def test_a_tokenizer_file_that_transformers_overrules_is_not_run_as_written(bert, keys, settings):
    edit(bert / "sentence_bert_config.json", max_seq_length=12)
    edit(bert / "tokenizer.json", *keys, **settings)
    assert isinstance(assert_as_sentence_transformers(bert).engine, Network)


@pytest.mark.parametrize(
    "later",
    [
        lambda: [modules.Pooling(32), modules.Dense(32, 32, use_residual=True)],
        lambda: [modules.Pooling(32), modules.Dense(32, 8, use_residual=True)],
        lambda: [modules.Dense(32, 8, module_input_name="token_embeddings"), modules.Pooling(8)],
        lambda: [modules.Pooling(32), modules.LayerNorm(32), modules.Dropout(0.5)],
        lambda: [modules.Pooling(32, include_prompt=False)],
        lambda: [modules.CNN(32, out_channels=4, kernel_sizes=[1]), modules.Pooling(4, "max")],
    ],
    ids=["residual", "projected residual", "dense on tokens", "layer norm", "prompt left out", "convolution"],
)
def test_any_of_the_librarys_modules_may_follow(saved, headed, later):
    options = {"prompts": {"query": "good day: "}, "default_prompt_name": "query"}
    assert_as_sentence_transformers(saved(modules.Transformer(headed["bert"]), *later(), **options))


def test_the_transformer_may_have_a_folder_of_its_own(bert):
    (bert / "0_Transformer").mkdir()
    for path in [*bert.glob("tokenizer*"), bert / "config.json", bert / "model.safetensors"]:
        path.rename(bert / "0_Transformer" / path.name)
    edit(bert / "0_Transformer" / "sentence_distilbert_config.json", max_seq_length=6)
    (bert / "modules.json").write_text((bert / "modules.json").read_text().replace('""', '"0_Transformer"'))
    assert assert_as_sentence_transformers(bert).engine.max_length == 6


def test_a_chat_template_is_applied_and_is_part_of_the_revision(saved, tiny):
    reader = modules.Transformer(tiny["llama"], processor_kwargs={"chat_template": CHAT, "pad_token": "<pad>"})
    reader.max_seq_length = 24
    folder = saved(reader, modules.Pooling(32, "lasttoken"))
    assert "message" in reader.modality_config
    encoder = assert_as_sentence_transformers(folder)
    assert is_truncated(encoder, TEXTS[:2]).tolist() == [False, True]
    (folder / "chat_template.jinja").write_text(CHAT.replace(":", "!"))
    assert find_model(str(folder)).revision != encoder.snapshot.revision


def test_a_decoder_needs_no_padding_token_and_may_ask_to_pad_on_the_left(saved, tiny):
    folder = saved(modules.Transformer(tiny["gpt2"]), modules.Pooling(32, "lasttoken"))
    texts = [*TEXTS, ""]
    np.testing.assert_allclose(embed(texts, model=folder), embed(texts, model=tiny["gpt2"]), atol=1e-5)


def test_a_length_limit_is_capped_only_by_a_table_of_positions(saved, tiny):
    long = [TEXTS[1] * 5]
    folder = saved(modules.Transformer(tiny["roberta"]), modules.Pooling(32))
    edit(folder / "sentence_bert_config.json", max_seq_length=100)
    np.testing.assert_allclose(embed(long, model=folder), embed(long, model=tiny["roberta"]), atol=1e-5)
    shutil.rmtree(folder)
    folder = saved(modules.Transformer(tiny["llama"], processor_kwargs={"pad_token": "<pad>"}), modules.Pooling(32))
    edit(folder / "sentence_bert_config.json", max_seq_length=100)
    assert assert_as_sentence_transformers(folder, long).engine.max_length == 100


def test_static_embeddings_can_be_read_only_in_their_own_way(saved, tiny):
    folder = saved(modules.StaticEmbedding(Tokenizer.from_file(f"{tiny['bert']}/tokenizer.json"), embedding_dim=8))
    encoder = assert_as_sentence_transformers(folder, [*TEXTS, ""])
    assert not is_truncated(encoder, TEXTS).any()
    assert is_out_of_vocabulary(encoder, ["the bus", "Автобус"]).tolist() == [False, True]
    assert "leave out pooling" in refusal(folder, pooling="first")
    assert "leave out max_length" in refusal(folder, max_length=4)


def test_a_model_with_no_tokenizer_or_no_pooling_is_refused(saved, headed):
    words = modules.WordEmbeddings(WhitespaceTokenizer(["so", "good"]), np.eye(2, dtype=np.float32))
    folder = saved(words, modules.Pooling(2))
    assert "no Hugging Face tokenizer" in refusal(folder)
    shutil.rmtree(folder)
    assert "pools the tokens" in refusal(saved(modules.Transformer(headed["bert"])))


def test_a_router_takes_its_default_route(saved, tiny):
    query, document = (
        [modules.Transformer(tiny[name], max_seq_length=length), modules.Pooling(32)]
        for name, length in [("bert", 20), ("roberta", 6)]
    )
    encoder = assert_as_sentence_transformers(saved(modules.Router.for_query_document(query, document)))
    assert encoder.engine.max_length == 6


def test_a_model_that_the_library_runs_can_be_fine_tuned_and_stored(saved, headed):
    folder = saved(modules.Transformer(headed["bert"]), modules.Pooling(32), modules.Dense(32, 8, use_residual=True))
    tuned, fresh = (Network(find_model(str(folder)), Readout(), CPU, trainable=True) for _ in range(2))
    Trainer(tuned, Schedule(1e-2), seed=0).train_epoch(Labelled(TEXTS, np.array([0, 1, 0])), 0)
    moved = {name for name, weight in tuned.state_dict().items() if not weight.equal(fresh.state_dict()[name])}
    assert {"body.embeddings.word_embeddings.weight", "after_body.1.residual.weight"} <= moved
    fresh.load_state_dict(tuned.state_dict())
    np.testing.assert_array_equal(fresh.embed(TEXTS), tuned.embed(TEXTS))


@pytest.mark.parametrize("readout", [{"pooling": "last"}, {"layer": 2}, {"random_seed": 1, "pooling": "first"}])
def test_the_studys_readouts_are_those_of_the_bare_transformer(bert, headed, readout):
    edit(bert / "config_sentence_transformers.json", truncate_dim=8)
    expected = embed(TEXTS, model=headed["bert"], **readout)
    np.testing.assert_allclose(embed(TEXTS, model=bert, **readout), expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_ends_at_the_transformer(saved, headed, precision):
    folder = saved(modules.Transformer(headed["bert"]), modules.Pooling(32), modules.Dense(32, 8), modules.Normalize())
    rounded = embed(TEXTS, model=folder, precision=precision)
    assert 0 < np.abs(rounded - embed(TEXTS, model=folder)).max() < 0.05
    np.testing.assert_allclose(np.linalg.norm(rounded, axis=1), 1, atol=1e-6)


ARCHITECTURES = {
    "XLNetModel": ({"vocab_size": VOCABULARY, "d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 64}, "mean"),
    "RwkvForCausalLM": ({"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2}, "last"),
    "LongT5EncoderModel": ({"vocab_size": VOCABULARY, "d_model": 32, "d_ff": 64, "d_kv": 8, "num_layers": 2}, "mean"),
    "PegasusModel": ({"vocab_size": VOCABULARY, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}, "mean"),
    "Gemma3ForConditionalGeneration": (
        {"text_config": SIZES | {"num_key_value_heads": 2}, "vision_config": PICTURES, "mm_tokens_per_image": 4},
        "last",
    ),
    "LlamaForCausalLM": (SIZES | {"is_causal": False}, "mean"),
    "FNetModel": (SIZES, "mean"),
    "ConvBertModel": (SIZES | {"embedding_size": 32}, "mean"),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_a_plain_model_gives_transformers_vectors(plain, name):
    settings, pooling = ARCHITECTURES[name]
    model_class = getattr(transformers, name)
    folder = plain(model_class, **settings)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), model_class.from_pretrained(folder)
    body = model.get_encoder() if name == "PegasusModel" else model.base_model
    states = [body(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    expected = [each.mean(dim=0) if pooling == "mean" else each[-1] for each in states]
    np.testing.assert_allclose(embed(TEXTS, model=folder), np.stack(expected), atol=2e-5)


def test_xlnets_special_token_has_a_segment_of_its_own(plain):
    folder = plain(transformers.XLNetModel, **ARCHITECTURES["XLNetModel"][0], initializer_range=0.3)
    edit(folder / "tokenizer.json", "post_processor", "single", -1, "SpecialToken", type_id=2)
    edit(folder / "tokenizer_config.json", model_input_names=["input_ids", "token_type_ids", "attention_mask"])
    assert_as_sentence_transformers(folder)


@pytest.mark.parametrize("name", ["XLNetModel", "LongT5EncoderModel", "LlamaForCausalLM", "FNetModel"])
def test_an_unusual_architecture_that_the_library_saved_gives_its_vectors(plain, saved, name):
    folder = plain(getattr(transformers, name), **ARCHITECTURES[name][0])
    assert_as_sentence_transformers(saved(modules.Transformer(str(folder)), modules.Pooling(32)))


def test_clip_reads_a_pictures_name_as_a_text(plain, tmp_path):
    text = SIZES | {"bos_token_id": 0, "eos_token_id": 2}
    folder = plain(transformers.CLIPModel, text_config=text, vision_config=PICTURES, projection_dim=8)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    transformers.CLIPProcessor(transformers.CLIPImageProcessorPil(size=8, crop_size=8), tokenizer).save_pretrained(
        folder
    )
    encoder = assert_as_sentence_transformers(folder)

    picture = str(tmp_path / "picture.png")
    Image.new("RGB", (8, 8)).save(picture)
    with_the_file = encoder.embed([picture])
    Path(picture).unlink()
    np.testing.assert_array_equal(with_the_file, encoder.embed([picture]))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("DPRQuestionEncoder", SIZES, "does not give a vector for each token"),
        ("DPRContextEncoder", SIZES, "which a DPRQuestionEncoder needs"),
        ("ViTModel", PICTURES, "cannot embed these texts"),
        ("BertModel", SIZES | {"vocab_size": 10}, "cannot embed these texts"),
    ],
)
def test_a_model_that_cannot_embed_texts_is_refused(plain, name, settings, message):
    assert message in refusal(plain(getattr(transformers, name), **settings))


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def with_own_module(folder):
    (folder / "own.py").write_text("raise SystemExit('The code was run.')")
    listed = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([listed[0] | {"type": "own.Transformer"}, *listed[1:]]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (pickled, "pickled weights are never loaded"),
        (lambda folder: pickled(folder / "2_Dense"), "pickled weights, which are never loaded"),
        (with_own_module, "needs code of its own"),
        (lambda folder: edit(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.C"}), "its own"),
        (lambda folder: edit(folder / "config.json", num_hidden_layers=6), "weights lack encoder.layer.5"),
        (lambda folder: edit(folder / "1_Pooling/config.json", pooling_mode="median"), "Invalid pooling mode"),
        (lambda folder: (folder / "modules.json").write_text("[{"), "modules.json is damaged"),
        (lambda folder: (folder / "modules.json").write_text("[1]"), "does not list modules"),
        (lambda folder: (folder / "config.json").write_text("{"), "not a valid JSON file"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no vocabulary"),
    ],
)
def test_a_damaged_or_unsafe_layout_is_refused(saved, headed, damage, message):
    folder = saved(modules.Transformer(headed["bert"]), modules.Pooling(32), modules.Dense(32, 8))
    damage(folder)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"problem_type": "multi_label_classification", "num_labels": 3}, "is a multi-label classifier"),
        ({"function_to_apply": "sigmoid", "num_labels": 2}, "is a multi-label classifier"),
        ({"problem_type": "regression", "num_labels": 1}, "is a regression model"),
    ],
)
def test_a_classifier_that_does_not_pick_one_class_is_refused(plain, settings, message):
    folder = plain(transformers.BertForSequenceClassification, **SIZES, **settings)
    with pytest.raises(InputError, match=message):
        Classifier(find_model(str(folder)), CPU)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Bert", SIZES | {"problem_type": "multi_label_classification", "num_labels": 1}),
        ("XLNet", ARCHITECTURES["XLNetModel"][0]),
    ],
)
def test_a_lone_logit_and_xlnet_classify_as_their_pipelines_do(plain, name, settings):
    folder = plain(getattr(transformers, f"{name}ForSequenceClassification"), **settings, initializer_range=0.3)
    ours = Classifier(find_model(str(folder)), CPU)(TEXTS)
    for row, best in enumerate(transformers.pipeline("text-classification", str(folder), device="cpu")(TEXTS)):
        assert ours.loc[row, best["label"]] == pytest.approx(best["score"], abs=1e-5)


@pytest.fixture
def released():
    return json.loads((RELEASED / "expected.json").read_bytes())


def test_the_released_versions_vectors_and_cache_entries_hold(released, own_cache):
    for options, vectors in released["vectors"].items():
        ours = embed(released["texts"], model=RELEASED / "encoder", cache=False, **json.loads(options))
        np.testing.assert_allclose(ours, vectors, atol=1e-5)
    shutil.copytree(RELEASED / "cache", own_cache)
    encoder = open_encoder(find_model(str(RELEASED / "encoder")), Readout(), "cpu")
    np.testing.assert_allclose(encoder.embed(released["texts"]), released["vectors"]["{}"], atol=1e-5)
    assert "engine" not in vars(encoder), "every text must come from the cache"


def test_the_released_versions_fine_tuned_model_predicts_the_same(released, tmp_path):
    with safe_open(RELEASED / "fine_tuned.safetensors", "pt") as file:
        about = json.loads(file.metadata()["shift140"]) | {"model": str(RELEASED / "encoder")}
    weights = load_file(RELEASED / "fine_tuned.safetensors")
    assert {"body/after_pooling.0.0.weight", "body/after_pooling.2.0.weight"} <= weights.keys()
    save_file(weights, tmp_path / "model.safetensors", {"shift140": json.dumps(about)})
    probabilities = load_model(tmp_path / "model.safetensors", device="cpu").predict_proba(released["texts"])
    np.testing.assert_allclose(probabilities, released["probabilities"], atol=1e-5)


def test_vectors_stored_from_a_misread_layout_are_not_mixed_with_new_ones(bert):
    edit(bert / "config_sentence_transformers.json", truncate_dim=8)
    now = find_model(str(bert))
    assert find_revision(now.address, now.revision).folder == bert
    old, new = (Origin(now.address, each, None, "float32") for each in (now.revision.removeprefix("v2:"), now.revision))
    assert old.difference(new)
    with pytest.raises(InputError, match="misread it; embed or train again"):
        reopen_encoder(old, "cpu")
