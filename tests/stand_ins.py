"""Tiny models with random weights, of the same classes as the study's own. They need no network."""

import json
import re

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from shift140.study.pca_shift import PANELS
from shift140.study.runs.profiles import BERT, GPT2, MINILM, ROBERTA, TINY_BERT, get_profile

VOCABULARY = 600
PAPER = get_profile("paper")
FALCON_1B, FALCON_7B, LLAMA = (PANELS[name].model for name in PAPER.panels[-3:])


def sized(width, depth=2, heads=2):
    return {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}


# Weights large enough that a vector shows which tokens were attended to, and where they stood.
TELLING = {"initializer_range": 0.1}
FALCON = TELLING | {"auto_map": {"AutoConfig": "configuration_falcon.FalconConfig", "AutoModel": "modeling_falcon.X"}}
SMOLLM2 = sized(32, heads=4) | {"intermediate_size": 32, "num_key_value_heads": 2, "tie_word_embeddings": True}
# Each model's class, its tokenizer, the type of its stored weights, and its configuration.
STAND_INS = {
    GPT2: ("GPT2LMHeadModel", "gpt2", torch.float32, sized(16, depth=max(PAPER.recipes.kept_layers) + 1)),
    BERT: ("BertForPreTraining", "bert", torch.float32, sized(16, depth=5) | {"intermediate_size": 32}),
    ROBERTA: (
        "RobertaForMaskedLM",
        "roberta",
        torch.float32,
        sized(16) | {"intermediate_size": 32, "max_position_embeddings": 514, "type_vocab_size": 1},
    ),
    FALCON_1B: (
        "FalconForCausalLM",
        "gpt2",
        torch.bfloat16,
        sized(32, heads=4) | FALCON | {"alibi": True, "bias": True, "multi_query": False, "parallel_attn": False},
    ),
    FALCON_7B: (
        "FalconForCausalLM",
        "falcon",
        torch.bfloat16,
        sized(48, heads=3) | FALCON | {"alibi": False, "bias": False, "multi_query": True, "parallel_attn": True},
    ),
    LLAMA: ("LlamaForCausalLM", "llama", torch.float16, sized(96, heads=4) | TELLING | {"intermediate_size": 192}),
    **dict.fromkeys(PAPER.instruct, ("LlamaForCausalLM", "gpt2", torch.bfloat16, SMOLLM2)),
    PAPER.rlhf.policy: ("GPT2LMHeadModel", "gpt2", torch.float32, sized(16, depth=4)),
    PAPER.rlhf.judge: (
        "DistilBertForSequenceClassification",
        "bert",
        torch.float32,
        sized(16) | {"hidden_dim": 32},
    ),
    TINY_BERT: ("BertForPreTraining", "bert", torch.float32, sized(16) | {"intermediate_size": 32}),
    MINILM: ("BertModel", "bert", torch.float32, sized(32) | {"intermediate_size": 32}),
}


def pieces(texts, splitter, specials, alphabet=()):
    """A vocabulary and its merges."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    options = {"special_tokens": specials, "initial_alphabet": list(alphabet), "show_progress": False}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=VOCABULARY + len(specials), **options))
    learned = json.loads(tokenizer.to_str())["model"]
    return {"vocab": learned["vocab"], "merges": [tuple(pair) for pair in learned["merges"]]}


def bert_tokenizer(texts):
    words = sorted({word for text in texts for word in re.findall(r"\w+|\S", text.lower())})
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    return transformers.BertTokenizer(vocab=vocabulary)


def make_tokenizers(texts):
    splitter, alphabet = pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.ByteLevel.alphabet()
    gpt2 = transformers.GPT2Tokenizer(**pieces(texts, splitter, ["<|endoftext|>"], alphabet))
    of_roberta = pieces(texts, splitter, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], alphabet)
    of_llama = pieces(texts, pre_tokenizers.Metaspace(), ["<unk>", "<s>", "</s>"])
    of_llama["vocab"] |= {f"<0x{byte:02X}>": len(of_llama["vocab"]) + byte for byte in range(256)}
    return {
        "gpt2": gpt2,
        "bert": bert_tokenizer(texts),
        "roberta": transformers.RobertaTokenizer(**of_roberta),
        "falcon": transformers.PreTrainedTokenizerFast(
            tokenizer_object=gpt2.backend_tokenizer, eos_token="<|endoftext|>"
        ),
        "llama": transformers.LlamaTokenizer(**of_llama, add_bos_token=True, padding_side="left"),
    }


def save_stand_ins(root, texts, *, dropout=True):
    """Save each model under `root`, in a folder with its name on the Hub, and return the folders."""
    tokenizers = make_tokenizers(texts)
    folders = {name: root / name for name in STAND_INS}
    torch.manual_seed(0)
    for name, (kind, reader, dtype, settings) in STAND_INS.items():
        model_class, tokenizer = getattr(transformers, kind), tokenizers[reader]
        marks = {f"{mark}_token_id": getattr(tokenizer, f"{mark}_token_id") for mark in ("bos", "eos", "pad")}
        config = model_class.config_class(vocab_size=len(tokenizer), **marks, **settings)
        if not dropout:
            config.update({key: 0.0 for key, value in config.to_dict().items() if "drop" in key and value})
        folder = root / "unpooled" if name == MINILM else folders[name]
        model = model_class(config).to(dtype)
        model.save_pretrained(folder, max_shard_size="100KB" if name in (FALCON_7B, LLAMA) else "1GB")
        tokenizer.save_pretrained(folder)
    steps = [modules.Transformer(str(root / "unpooled")), modules.Pooling(32), modules.Normalize()]
    SentenceTransformer(modules=steps, device="cpu").save(str(folders[MINILM]), create_model_card=False)
    return folders
