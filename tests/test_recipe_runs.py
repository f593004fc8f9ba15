"""The recipes as the study runs them: what each may see, what it costs, and what is stored."""

from dataclasses import fields, replace

import numpy as np
import pytest
from studying import complete, settings
from torch.utils.flop_counter import FlopCounterMode

from shift140.encode.hardware import Hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.study.experiments import methods
from shift140.study.experiments.networks import LabelWords
from shift140.study.experiments.transfer import recipes, sentiment_split
from shift140.study.runs.experiment import Run
from shift140.study.runs.jobs import select
from shift140.study.runs.profiles import RecipeSettings, get_profile
from shift140.study.runs.reproduce import fetch_models
from shift140.study.runs.store import Store
from shift140.support.errors import InputError


@pytest.fixture
def run(headed, example, tmp_path):
    models = dict.fromkeys(("bert", "roberta"), headed["bert"])
    smoke = get_profile("smoke", headed["gpt2"])
    profile = replace(smoke, recipes=replace(smoke.recipes, gpt=headed["gpt2"], kept_layers=(1,), seeds=2, **models))
    return Run(profile, example, Hardware("cpu", "float32"), Store(tmp_path / "out"))


def test_each_layers_probe_finds_a_planted_word_and_tells_the_sets_by_another(run):
    for table, mark in [(run.p, "the"), (run.m, "a")]:
        table["text"] = [
            f"{mark} {['bad', 'good'][label]} {'day ' * (row % 3)}{row}" for row, label in enumerate(table["label"])
        ]
    complete(run, "layers")
    layers = run.store.load("layers")[0]["variants"]
    assert list(layers) == ["0", "1", "2", "3", "4", "5"]
    assert layers["0"]["parts"]["held_out"]["accuracy"][0] > 0.9
    assert layers["0"]["apart"]["auc"] > 0.99


def test_lp_ft_starts_from_the_probe(run):
    split, catalogue = sentiment_split(run, 32, 0), recipes(run.profile.recipes)
    trial = methods.Trial(run, find_model(run.profile.model), split, catalogue["gpt_probe"].schedule, 0)
    still = replace(trial, schedule=replace(trial.schedule, learning_rate=0))
    probed, started = methods.probing(trial), methods.probe_first(still, **catalogue["gpt_lp_ft"].options)
    np.testing.assert_allclose(started.logits["test"][-1], probed.logits["test"][-1], atol=1e-4)


def test_zero_shot_says_positive_when_that_word_is_likelier_and_is_centred_on_validation_rows(run):
    trial = methods.Trial(run, find_model(run.profile.model), sentiment_split(run, 0, 0), None, 0)
    raw, centred = (methods.zero_shot(trial, centred=choice).logits for choice in (False, True))
    positive, negative = (
        LabelWords(trial.snapshot, run.hardware, words=(" positive", " negative")).embed(trial.scored["test"].texts).T
    )
    np.testing.assert_allclose(raw["test"][0], positive - negative, atol=1e-4)
    np.testing.assert_allclose(raw["test"] - centred["test"], np.median(raw["validation"]), atol=1e-4)
    assert (centred["validation"] > 0).mean() == 0.5


def test_seeds_share_the_scored_tweets_and_never_train_on_their_texts(run):
    run.p.loc[run.p.index[::3], "text"] = run.m["text"].iloc[0] + "  "
    first, second = (sentiment_split(run, 32, seed) for seed in (0, 1))
    assert len(first["train"]) == 32
    assert set(first["train"]["row"]) != set(second["train"]["row"])
    for part in ("validation", "held_out", "test"):
        assert first[part].equals(second[part])
        assert not set(first["train"]["text"]) & set(first[part]["text"])


def test_no_tweet_of_m_is_scored_by_a_model_that_has_read_it(run, monkeypatch):
    read, scored, fine_tune = [], [], methods.fine_tune
    run.m.loc[run.m.index[:20], "text"] = "said twenty times"
    monkeypatch.setattr(methods, "continue_pretraining", lambda network, texts, *_: read.append(texts))

    def spy(trainer, train, parts, **options):
        scored.append(parts["test"].texts)
        return {
            name: 0 * logits + 2 * parts[name].labels - 1
            for name, logits in fine_tune(trainer, train, parts, **options).items()
        }

    monkeypatch.setattr(methods, "fine_tune", spy)
    complete(run, "bert_masked", seeds=[0])
    assert read == scored[::-1]
    assert not set(read[0]) & set(read[1])
    assert [part["accuracy"] for part in run.store.load("bert_masked")[0]["parts"].values()] == [[1]] * 3


def test_the_rate_is_chosen_on_validation_rows_alone(run, monkeypatch):
    seen = []

    def only_the_middle_rate_works(trial):
        seen.append((trial.schedule.learning_rate, len(trial.train.texts), list(trial.scored)))
        sign = 1 if trial.schedule.learning_rate == 2e-5 else -1
        return methods.Outcome({name: sign * (part.labels[None] - 0.5) for name, part in trial.scored.items()}, 1)

    monkeypatch.setattr(methods, "fine_tuning", only_the_middle_rate_works)
    complete(run, "roberta")
    assert seen == [
        *((rate, 32, ["validation"]) for rate in (1e-5, 2e-5, 3e-5)),
        (2e-5, 48, ["validation", "held_out", "test"]),
    ]
    assert run.store.load("roberta_ft")[0]["operations"] == 4


def test_the_counted_cost_is_what_torch_counts_in_matrix_products(headed):
    network = Network(find_model(headed["gpt2"]), Readout(), Hardware("cpu", "float32"), head="next token")
    with FlopCounterMode(display=False) as counter:
        network.whole(
            **network.padded(network.tokenize(texts := ["what a good day"])), labels=None
        ).logits.sum().backward()
    products = sum(
        count for name, count in counter.get_flop_counts()["Global"].items() if str(name) in ("aten.mm", "aten.addmm")
    )
    assert 3 * methods.operations(network.whole, network, texts) == products


def test_every_choice_in_a_catalogue_is_a_setting_of_some_result(run, tiny):
    catalogue, before = run.profile.recipes, settings(run, "recipes")
    others = dict.fromkeys(("gpt", "bert", "roberta"), tiny["bert"]) | {"kept_layers": (2,)}
    for name in (field.name for field in fields(RecipeSettings)):
        run.profile = replace(
            run.profile, recipes=replace(catalogue, **{name: others.get(name, 2 * getattr(catalogue, name))})
        )
        assert (settings(run, "recipes") == before) == name.endswith("seeds"), name


def test_a_missing_model_costs_only_its_own_recipes(run, tmp_path):
    run.profile = replace(run.profile, recipes=replace(run.profile.recipes, roberta=str(tmp_path)))
    assert list(fetch_models(run, select(run.profile, ["recipes"]))) == ["roberta_ft"]


def test_a_misspelt_recipe_is_shown_its_family(run):
    with pytest.raises(InputError, match=r"no experiment 'gpt_aux'.*gpt_auxiliary"):
        select(run.profile, ["gpt_aux"])
