"""Long texts are read whole, the encoders suit the texts, and labels sharpen the test without spoiling it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from made_up import UNUSUAL, USUAL, sentences
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy import stats

import shift140
from shift140 import check, shift_test
from shift140.detect.sample import draw_sample
from shift140.detect.shift_test import permutation_test
from shift140.encode import snapshot
from shift140.encode.encoder import Encoder
from shift140.encode.reader import Reader
from shift140.encode.readout import SECOND_MODEL
from shift140.flows import encoders
from shift140.inputs.pool import Pool
from shift140.inputs.reading import read
from shift140.support.errors import UnavailableError
from shift140.train.model import TextClassifier

WIDTH = 128
RUSSIAN = ["автобус", "снова", "опоздал", "кофе", "холодный", "официант", "вежливый", "утро"]
GERMAN = ["der", "Bus", "kam", "schon", "wieder", "nicht", "und", "das", "Essen", "war", "leider", "kalt"]


def documents(count, seed, n_changed=0):
    """Texts of 500 words on a subject each. In some, words 350 to 400 are on another."""
    rng, texts = np.random.default_rng(seed), []
    for at in range(count):
        words = rng.choice(rng.choice(USUAL[20:], 30), 500)
        if at < n_changed:
            words[350:400] = rng.choice(UNUSUAL[:8], 50)
        texts.append(" ".join(words))
    return texts


def test_a_short_passage_is_found_wherever_the_cuts_fall(hashed):
    rng, current = np.random.default_rng(0), documents(40, 2)
    for row in range(12):
        words, at = current[row].split(), rng.integers(450)
        current[row] = " ".join([*words[:at], *rng.choice(USUAL, 36, replace=False), *words[at + 36 :]])
    assert shift_test(documents(60, 1), current).statistics["passages"] <= 0.002


def test_a_late_passage_is_found_and_shown(hashed):
    result = check(documents(60, 1), documents(40, 2, n_changed=16))
    data = result.to_dict()
    assert (data["verdict"], data["statistics"]["passages"], data["current"]["cut"]) == ("shift", 0.001, 0)
    example = data["changes"][0]["examples"][0]
    assert example["row"] <= 16
    assert example["text"].startswith("…")
    assert {*example["text"].split()} & {*UNUSUAL}
    assert result.scores[:16].min() > result.scores[16:].max()


def test_spacing_that_only_moves_the_cuts_between_passages_is_no_change_of_content(hashed):
    reference, current = ([text[:590] for text in documents(60, seed)] for seed in (3, 4))
    data = check(reference, [text.replace(" ", "  ") for text in current]).to_dict()
    assert (data["shifted"], data["retests"]["normalised"]["shifted"]) == (True, False)


def test_a_limit_in_tokens_still_reads_only_the_start(hashed):
    assert "passages" not in shift_test(documents(12, 1), documents(12, 2), max_length=64).statistics


def test_a_very_long_text_is_sampled_across_and_that_is_said(hashed, monkeypatch):
    embed, embedded = Encoder.embed, []
    monkeypatch.setattr(Encoder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    result = check(
        sentences(12, 1), [*sentences(11, 2), " ".join(sentences(20_000, 3)) + " the end"], model=SECOND_MODEL
    )
    assert len({*embedded}) == 23 + 24 + 3  # the short texts, and the long one's passages and strays
    assert any(text.endswith("the end") for text in embedded)
    assert any("24 passages spread from start to end" in warning for warning in result.warnings)


def test_stored_vectors_of_long_texts_are_not_compared_with_passages(call, tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("\n".join(documents(30, 1)))
    assert call("embed", "a.txt", "--out", "vectors", "--model", tiny["bert"])[0] == 0
    data = check("vectors", documents(30, 2)).to_dict()
    assert ("passages" in data["statistics"], data["shifted"]) == (False, False)


def test_a_saved_model_reads_to_the_end_and_an_older_one_reads_as_it_did(tmp_path):
    start = "The report covers the month of March and lists every order. " * 30
    ends = {
        "good": "Everyone was delighted with the lovely service. " * 8,
        "bad": "It was an awful, rude failure. " * 12,
    }
    texts, labels = [f"{start}{end} ({at})" for at in range(2) for end in ends.values()], [*ends] * 2
    model = TextClassifier(shift140.DEFAULT_MODEL).fit(texts, labels)
    model.save(path := tmp_path / "model.safetensors")
    assert shift140.load_model(path).predict(texts).tolist() == labels

    about = json.loads(safe_open(path, "numpy").metadata()["shift140"])
    del about["views"][0]["by_passages"]
    save_file(load_file(path), tmp_path / "old", {"shift140": json.dumps(about | {"format": 2})})
    assert np.allclose(shift140.load_model(tmp_path / "old").predict_proba(texts), model.head_(shift140.embed(texts)))


@pytest.mark.parametrize("words", [RUSSIAN, GERMAN], ids=["Russian", "German"])
def test_another_language_on_either_side_brings_the_multilingual_model(hashed, monkeypatch, tiny, words):
    monkeypatch.setattr(encoders, "MULTILINGUAL_MODEL", tiny["bert"])
    english = sentences(30, 1, ["the", "bus", "was", "late", "again", "and", "soup", "cold", "tea", "is", "warm"])
    for sides in [(english, sentences(20, 2, words)), (sentences(20, 2, words), english)]:
        data = check(*sides).to_dict()
        assert (data["settings"]["model"], data["settings"]["second_model"]) == (tiny["bert"], None)
        assert f"not in English, so they were read with {tiny['bert']}" in " ".join(data["warnings"])
    few = check(english, sentences(5, 2, words)).to_dict()["settings"]
    assert (few["model"], few["second_model"]) == (shift140.DEFAULT_MODEL, SECOND_MODEL)


def test_a_machine_with_only_the_default_model_still_checks(hashed, monkeypatch):
    def find_model(name, find=snapshot.find_model):
        if name != shift140.DEFAULT_MODEL:
            raise UnavailableError(f"{name} cannot be fetched.")
        return find(name)

    monkeypatch.setattr(snapshot, "find_model", find_model)
    assert "with an English model" in shift_test(sentences(12, 1, RUSSIAN), sentences(12, 2, RUSSIAN)).warnings[0]
    assert "without its second encoder" in shift_test(sentences(12, 1), sentences(12, 2)).warnings[0]


def test_words_and_near_copies_are_found_in_a_script_without_spaces(hashed):
    rng, letters = np.random.default_rng(0), [*map(chr, range(0x4E00, 0x5000))]
    texts = ["".join(rng.choice(letters, 16)) for _ in range(300)]
    current = [f"{text[:8]}退款{text[10:]}" for text in texts[200:240]] + texts[240:]
    data = check(texts[:200], [*current, f"{texts[0][:7]}足球{texts[0][9:]}"], model=shift140.DEFAULT_MODEL).to_dict()
    assert data["changes"][0]["words"] == ["退款"]
    assert data["leakage"]["near_copies"] == 1


def labelled_p_values(rng, share):
    """With the reference's labels and without. The classes part along one direction of a hundred."""
    classes = rng.random(400) < np.repeat([0.5, share], [300, 100])
    vectors = rng.normal(size=(400, 100)) + 2.5 * classes[:, None] * np.eye(100)[0]
    reference, current = read(vectors[:300], "reference"), read(vectors[300:], "current")
    pools = Pool(replace(reference, labels=classes[:300].astype(str).astype(object)), current), Pool(reference, current)
    return [
        permutation_test(draw_sample(pool, Reader(None), 5000, rng), 39, rng).p_value
        for pool in pools[: 1 + (share != 0.5)]
    ]


def test_labels_raise_the_power_for_a_new_mix_and_not_the_false_alarms():
    rng = np.random.default_rng(0)
    with_labels, without = (np.array([labelled_p_values(rng, 0.72) for _ in range(40)]) <= 0.05).sum(axis=0)
    assert with_labels >= without + 5
    quiet = np.array([labelled_p_values(rng, 0.5)[0] for _ in range(200)])
    for alpha in (0.05, 0.5):
        assert stats.binomtest(np.count_nonzero(quiet <= alpha), len(quiet), alpha).pvalue > 0.005
