"""Each stage of learning from preferences: its loss against an independent calculation, and that it learns."""

import json
from collections import Counter
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from shift140.encode.hardware import Hardware
from shift140.encode.snapshot import find_model
from shift140.study.experiments.ppo import (
    GAE_LAMBDA,
    PPO,
    Exchange,
    Policy,
    RewardModel,
    RewardTrainer,
    SupervisedTrainer,
    generalised_advantages,
    ranked,
)
from shift140.study.experiments.preferences import COLUMNS, read_pairs
from shift140.support.errors import InputError
from shift140.train.probe import Schedule

PROMPTS = ["today", "my new phone"]
PAIRS = pd.DataFrame(
    [(prompt, f"is good{end}", f"is bad{end}") for prompt in PROMPTS for end in ("", " again")] * 8, columns=COLUMNS
)
STILL = Schedule(0, epochs=1, batch_size=8)


def open_policy(headed):
    return Policy(find_model(headed["gpt2"]), Hardware("cpu", "float32"))


def share_good(policy, count=400):
    samples = policy.respond(PROMPTS * (count // 2), 8, np.random.default_rng(1))
    return np.mean([" is good" in policy.decode(each.ids) for each in samples])


@pytest.fixture(scope="module")
def imitator(headed):
    policy = open_policy(headed)
    shown = [each for pair in ranked(policy, PAIRS) for each in (pair.chosen, pair.rejected)]
    SupervisedTrainer(policy, Schedule(1e-2, epochs=25, batch_size=16, decay=True), 0).fit(shown)
    return policy


@pytest.fixture(scope="module")
def reward(imitator):
    return RewardModel(imitator, ranked(imitator, PAIRS), Schedule(2e-3, epochs=8, batch_size=8, decay=True), 0)


def test_the_imitation_loss_is_transformers_own_on_the_response(headed):
    policy = open_policy(headed).train()
    exchanges = policy.exchanges(["today", "", "my new phone"], ["is a good day", "oh no", "broke"])
    expected = [
        len(each.response)
        * policy.whole(
            torch.tensor([each.ids]), labels=torch.tensor([[-100] * len(each.prompt) + [*each.response]])
        ).loss
        for each in exchanges
    ]
    torch.testing.assert_close(
        SupervisedTrainer(policy, STILL, 0).batch_loss(exchanges, None), torch.stack(expected).mean()
    )


def test_imitation_teaches_both_responses(headed, imitator):
    assert share_good(open_policy(headed)) == 0
    assert 0.35 < share_good(imitator) < 0.6


def test_responses_are_drawn_with_the_probabilities_that_they_are_scored_with(imitator):
    samples = imitator.respond(PROMPTS * 1000, 8, np.random.default_rng(0))
    common, counts = zip(*Counter(samples).most_common(8), strict=True)
    expected = [1000 * each.sum().exp().item() for each in imitator.over(common, imitator.log_probabilities)]
    assert all(each.response.count(imitator.end) == 1 and each.response[-1] == imitator.end for each in common)
    assert np.abs((np.array(counts) - expected) / np.sqrt(expected)).max() < 3.5


def test_sampling_reaches_beyond_the_likeliest_tokens(headed):
    samples = open_policy(headed).respond(["a"] * 400, 1, np.random.default_rng(0))
    assert len({each.response for each in samples}) > 200  # transformers keeps 50 unless told otherwise


def test_long_texts_keep_what_is_nearest_the_join(headed):
    policy = open_policy(headed)
    (exchange,) = policy.exchanges(["far " * 99 + "near"], ["close" + " off" * 99])
    assert "near close" in policy.decode(exchange.ids)
    assert len(exchange) < policy.max_length
    assert policy.end not in exchange.response


def test_the_ranking_loss_is_the_cross_entropy_of_choosing_between_the_two(imitator):
    ranking, pairs = RewardTrainer(imitator, STILL, 0), ranked(imitator, PAIRS.head(4))

    def alone(exchange):
        return imitator.body(torch.tensor([exchange.ids])).last_hidden_state[0, -1] @ ranking.head

    scores = torch.stack([torch.stack([alone(pair.chosen), alone(pair.rejected)]) for pair in pairs])
    expected = torch.nn.functional.cross_entropy(scores, torch.zeros(4, dtype=torch.long))
    torch.testing.assert_close(ranking.batch_loss(pairs, None), expected)


def test_the_reward_model_learns_the_ranking_and_leaves_the_policy_alone(imitator, reward):
    good, bad = (reward(imitator.exchanges(PAIRS["prompt"], PAIRS[side])) for side in ("chosen", "rejected"))
    assert good.min() > 1 > -1 > bad.max()
    assert (good + bad).mean() == pytest.approx(0, abs=1e-4)
    assert 0.35 < share_good(imitator) < 0.6


def test_a_response_that_was_cut_short_is_scored_as_if_it_had_ended(imitator, reward):
    (whole,) = imitator.exchanges(["today"], ["is good"])
    torch.testing.assert_close(reward([Exchange(whole.prompt, whole.response[:-1])]), reward([whole]))


def test_advantages_follow_their_recursion():
    rewards, values = torch.randn(2, 7, generator=torch.Generator().manual_seed(0))
    expected, advantage, following = [], 0, 0
    for earned, value in zip(rewards.flip(0), values.flip(0), strict=True):
        advantage, following = earned + following - value + GAE_LAMBDA * advantage, value
        expected.insert(0, advantage)
    torch.testing.assert_close(generalised_advantages(rewards, values), torch.stack(expected))


@pytest.mark.parametrize(
    ("ratio", "advantage", "objective", "moves"),
    [(1.1, 2, 2.2, True), (1.5, 2, 2.4, False), (0.5, 2, 1, True), (0.5, -2, -1.6, False), (1.5, -2, -3, True)],
)
def test_the_objective_is_clipped_only_where_the_policy_has_gained(
    imitator, reward, ratio, advantage, objective, moves
):
    ppo = PPO(imitator, reward, 0.1, STILL, 0)
    (rollout,) = ppo.rollouts(imitator.exchanges(["today"], ["is good"]))
    ones = torch.ones_like(rollout.advantages)
    moved = replace(rollout, log_probabilities=rollout.log_probabilities - np.log(ratio), advantages=advantage * ones)
    (loss := ppo.actor.batch_loss([moved], None)).backward()
    assert loss.item() == pytest.approx(-objective * len(ones), rel=1e-4)
    assert ppo.policy.body.wte.weight.grad.any() == moves


def optimised(imitator, reward, kl_penalty, steps=40):
    ppo, rng = (
        PPO(imitator, reward, kl_penalty, Schedule(3e-4, epochs=steps, batch_size=32), 0),
        np.random.default_rng(0),
    )
    for number in range(steps):
        ppo.step(ppo.policy.respond(PROMPTS * 32, 8, rng), number)
    return ppo


def test_ppo_raises_the_reward_and_changes_neither_the_start_nor_the_reward_model(imitator, reward):
    before = deepcopy([imitator.state_dict(), reward.ranking.weights()])
    assert share_good(optimised(imitator, reward, 0.02).policy) > 0.9
    torch.testing.assert_close([imitator.state_dict(), reward.ranking.weights()], before, rtol=0, atol=0)


def test_ppo_settles_at_the_known_optimum_of_the_penalised_reward(imitator, reward):
    """That is the starting policy, reweighted by exp(reward / penalty)."""
    samples = imitator.respond(PROMPTS * 1000, 8, np.random.default_rng(2))
    rewards, is_good = reward(samples).numpy(), [" is good" in imitator.decode(each.ids) for each in samples]
    penalty = 2 * rewards.std()
    weights = np.exp(rewards / penalty) / np.exp(rewards / penalty).mean()
    ppo = optimised(imitator, reward, float(penalty), steps=60)
    assert 0.65 < (best := np.mean(weights * is_good)) < 0.8
    assert share_good(ppo.policy, 2000) == pytest.approx(best, abs=0.06)
    divergence = ppo.divergences(ppo.policy.respond(PROMPTS * 1000, 8, np.random.default_rng(3))).mean()
    assert divergence == pytest.approx(np.mean(weights * np.log(weights)), abs=0.07)


def write_pairs(path, rows):
    path.write_text("".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in rows))
    return path


def test_a_file_keeps_blank_prompts_and_says_what_it_leaves_out(tmp_path, capsys):
    usable = [(None if number else "Why?\n", f"yes {number}", number) for number in range(20)]
    pairs = read_pairs(write_pairs(tmp_path / "a.jsonl", [*usable, usable[0], ("q", "a", "a "), ("q", "a", None)]))
    assert pairs.to_numpy().tolist() == [[prompt or "", chosen, str(rejected)] for prompt, chosen, rejected in usable]
    assert "Left out 3 of the rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("q", "a", "b"), "has 1 distinct pairs.*give 20 or more"),
        ((["q"], "a", "b"), "row 1: its prompt is a list"),
        (("q", [{"role": "assistant", "content": "a"}], "b"), "row 1.*is a list or bytes; use a column of strings"),
    ],
)
def test_a_bad_file_is_refused_with_its_fix(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_pairs(tmp_path / "a.jsonl", [row] * 30))


def test_a_missing_column_is_named(tmp_path):
    (path := tmp_path / "a.csv").write_text("prompt,chosen,other\nq,a,b\n")
    with pytest.raises(InputError, match="rejected"):
        read_pairs(path)
