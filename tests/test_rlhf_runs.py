"""The InstructGPT pipeline as the study runs it: what each stage may see, and what is stored."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from studying import complete, missing, settings

from shift140.encode.hardware import Hardware
from shift140.study.experiments import rlhf
from shift140.study.experiments.preferences import COLUMNS, joined, responses
from shift140.study.experiments.transfer import sentiment_split
from shift140.study.runs.experiment import Run
from shift140.study.runs.profiles import RlhfSettings, get_profile
from shift140.study.runs.store import Store
from shift140.support.errors import InputError
from shift140.train.probe import Schedule


@pytest.fixture
def run(headed, tiny, example, tmp_path):
    config = transformers.AutoConfig.from_pretrained(headed["bert"])
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "judge")
    transformers.AutoTokenizer.from_pretrained(headed["bert"]).save_pretrained(tmp_path / "judge")
    smoke = get_profile("smoke", tiny["gpt2"], judge=str(tmp_path / "judge"))
    pipeline = replace(smoke.rlhf, policy=headed["gpt2"], encoder=tiny["bert"])
    profile = replace(smoke, rlhf=pipeline, instruct=(tiny["llama"], tiny["gpt2"]))
    return Run(profile, example, Hardware("cpu", "float32"), Store(tmp_path / "out"))


def changed(run, **options):
    return replace(run, profile=replace(run.profile, rlhf=replace(run.profile.rlhf, **options)))


def with_own_pairs(run, path, count=40):
    rows = [(f"day {number}", "was good", "was bad") for number in range(count)]
    pd.DataFrame(rows, columns=COLUMNS).to_csv(path, index=False)
    return changed(run, preferences=str(path))


def texts_of(table):
    return {*map(joined, table["prompt"], table["response"])}


def test_pairs_from_p_choose_the_positive_tweet_and_no_text_has_two_uses(run):
    data, labels = rlhf.preferences_of(run, 0), dict(zip(run.texts(run.p, "collapse"), run.p["label"], strict=True))
    for side, label in [("chosen", 1), ("rejected", 0)]:
        assert {labels[text] for text in texts_of(responses(data.train, side))} == {label}
    scored = set(pd.concat(sentiment_split(run, 0, 0).values())["text"])
    uses = [texts_of(data.demonstrations), texts_of(responses(data.train)), texts_of(responses(data.held_out)), scored]
    assert sum(map(len, uses)) == len(set().union(*uses))


def test_a_users_pairs_are_learned_and_are_a_setting_by_content(run, tmp_path):
    own = with_own_pairs(changed(run, supervised=Schedule(2e-3, epochs=10, batch_size=8)), tmp_path / "a.csv")
    assert set(rlhf.preferences_of(own, 0).demonstrations["response"]) == {"was good"}
    complete(own, "rlhf_reward")
    assert own.store.load("rlhf_reward")[0]["pairs"] == {"held_out": 8, "right": 8}
    assert missing(with_own_pairs(own, tmp_path / "moved.csv"), "rlhf_reward", [0]) == []
    with pytest.raises(InputError, match="preferences_checksum"):
        missing(with_own_pairs(own, tmp_path / "a.csv", 41), "rlhf_reward", [0])


def test_a_policy_that_repeats_one_answer_is_not_said_to_show_no_shift(run):
    stages = rlhf.Stages(run, 0)
    found = stages.shifts(stages.policy.exchanges(["so"] * 10, ["good"] * 10))
    assert found == {"shift": None, "shift_chosen": None, "distinct": 0.1}


def test_a_judge_with_no_head_is_refused_before_any_job(call, tiny, tmp_path):
    options = ["--profile=smoke", "--data=example", "--only=rlhf", f"--out={tmp_path}"]
    status, _, errors = call("reproduce", *options, f"--judge={tiny['bert']}")
    assert status == 2
    assert "no trained classification head" in errors


def test_every_choice_in_a_pipeline_is_a_setting_of_some_result(run, tiny):
    before = settings(run, "rlhf")
    for name in {field.name for field in fields(RlhfSettings)} - {"seeds", "preferences"}:
        assert settings(changed(run, **{name: tiny["roberta"]}), "rlhf") != before, name


def test_a_model_is_wholly_similar_only_to_itself(run, tiny, tmp_path):
    twice = replace(run, profile=replace(run.profile, instruct=(tiny["llama"],) * 2), store=Store(tmp_path / "twice"))
    for each in (run, twice):
        complete(each, "instruct")
    different, same = (pd.DataFrame(each.store.load("instruct")[0]["similarity"]) for each in (run, twice))
    np.testing.assert_allclose(same, 1)
    assert different.max(axis=None) < 0.99


def test_preferences_without_the_pipeline_are_refused(call):
    status, _, errors = call("reproduce", "--profile=smoke", "--only=lp_m", "--preferences=pairs.csv")
    assert status == 2
    assert "give --only rlhf" in errors
