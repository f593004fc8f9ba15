"""The `paper` profile's logic at tiny size, and what counts as done."""

from collections import defaultdict
from dataclasses import fields, replace

import pytest
import torch
from studying import complete, missing, settings

from shift140.encode.hardware import Hardware, detect_hardware
from shift140.encode.network import Network
from shift140.study import lp_ft
from shift140.study.experiments import cost
from shift140.study.lp_ft import DESIGNS
from shift140.study.pca_shift import PANELS, Panel
from shift140.study.report.results import Results
from shift140.study.runs.corpus import Corpus
from shift140.study.runs.experiment import Experiment, Run, chosen
from shift140.study.runs.jobs import cached_run, parse_seeds, plan, request, select
from shift140.study.runs.profiles import Profile, get_profile
from shift140.study.runs.reproduce import fetch_models
from shift140.study.runs.store import Store
from shift140.support.errors import InputError, UnavailableError
from shift140.train.finetune import Trainer
from shift140.train.probe import Schedule


@pytest.fixture
def run(tiny, example, tmp_path):
    paper = get_profile("paper", tiny["gpt2"])
    shrunk = replace(
        paper,
        seeds=dict.fromkeys(paper.seeds, 2),
        own_seeds={"ft_lp": 3},
        p_size=30,
        m_size=12,
        smaller_m_sizes=(6,),
        bias_sizes=(6, 4),
        **{name: replace(getattr(paper, name), epochs=2) for name in ("probe", "fine_tune_p", "fine_tune_m")},
    )
    return Run(shrunk, example, replace(detect_hardware(), precision="float32"), Store(tmp_path / "out"))


def test_exact_probes_train_on_fresh_dropout_and_draw_a_body_for_each_seed(run, monkeypatch):
    drawn, bodies, original = [], set(), Network.embed

    def embed(self, texts, dropout=False, **options):
        bodies.add(self.body.wte.weight[0, 0].item())
        vectors = original(self, texts, dropout=dropout, **options)
        drawn.extend([vectors] * dropout)
        return vectors

    monkeypatch.setattr(Network, "embed", embed)
    complete(run, "rf_lp_m")
    assert [len(vectors) for vectors in drawn] == [12] * 4  # the training rows, for two seeds of two epochs
    assert (drawn[0] != drawn[1]).any()
    assert len(bodies) == 2


def test_a_probe_on_a_fine_tuned_body_sees_its_trained_weights(run):
    run.profile = replace(run.profile, fine_tune_p=Schedule(1e-2, epochs=1))
    complete(run, "lp_m", "ft_lp", seeds=[0])
    before, after = (run.store.load(name)[0]["parts"]["test"] for name in ("lp_m", "ft_lp"))
    assert before["loss"] != after["loss"]


@pytest.mark.parametrize("exact", [True, False])
def test_a_seed_gives_the_same_result_alone_or_with_others(run, tmp_path, exact):
    run.profile = replace(run.profile, exact_probes=exact)
    alone = replace(run, store=Store(tmp_path / "alone"))
    complete(run, "bias")
    complete(alone, "bias", seeds=[1])
    assert run.store.load("bias")[1]["parts"] == alone.store.load("bias")[0]["parts"]


def test_a_job_stopped_among_its_dependants_does_not_train_again(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lp_ft, "fit_probes", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            complete(run, "ft_p", seeds=[0])
    monkeypatch.setattr(Trainer, "train_epoch", lambda *_: pytest.fail("trained again"))
    complete(replace(run), "ft_p", seeds=[0])  # as in a new process, which has only the checkpoint
    assert missing(run, "ft_lp", range(3)) == [1]


def test_a_body_is_trained_once_for_all_that_build_on_it_and_is_then_let_go(run, monkeypatch):
    trained, fine_tune = [], lp_ft.fine_tune
    monkeypatch.setattr(lp_ft, "fine_tune", lambda *given, **options: trained.append(1) or fine_tune(*given, **options))
    complete(run, "ft_p", seeds=[0])
    assert (len(trained), run.made) == (1, {})
    assert missing(run, "ft_bias", [0]) == []


def test_a_new_experiment_needs_only_its_place_in_a_list(run, monkeypatch):
    def doubled(run, seeds):
        return ({"double": 2 * seed} for seed in seeds)

    new = Experiment("doubled", doubled, chosen("m_size"), seeds=3, groups=("sums",))
    monkeypatch.setattr(cost, "experiments", lambda profile: [new])
    complete(run, "sums")
    assert [(result["double"], result["settings"]["m_size"]) for result in run.store.load("doubled")] == [
        (0, 12),
        (2, 12),
        (4, 12),
    ]


def test_every_choice_in_a_profile_is_a_setting_of_some_result(run, tiny, monkeypatch):
    monkeypatch.setitem(PANELS, "pca_tiny", Panel("Tiny", tiny["bert"]))
    names = ["data", "cost", "one_rule", "remainder", "pca_tiny", *DESIGNS]
    before = settings(run, *names)
    elsewhere = {"recipes", "rlhf", "instruct", "manifest", "atlas"}  # each has its own file of tests
    no_settings = {"panels", "language_models", "precision", "shares_kernel"}  # they say what runs, and how
    others = {"overrides": {"pooling": "mean"}, "bodies": 7}
    others |= {"model": tiny["bert"], "seeds": dict.fromkeys(run.profile.seeds, 7), "own_seeds": {"ft_p": 7}}
    others["panel_models"] = {"pca_tiny": tiny["gpt2"]}
    for field in {field.name for field in fields(Profile)} - {*no_settings, *elsewhere}:
        changed = replace(run, profile=replace(run.profile, **{field: others.get(field, "other")}))
        assert settings(changed, *names) != before, field


def test_other_settings_are_refused_and_another_precision_is_not(run):
    complete(run, "lp_m")
    stored = run.store.load("lp_m")
    with pytest.raises(InputError, match=r"m_size: 12 there, 14 now.*--out"):
        complete(replace(run, profile=replace(run.profile, m_size=14)), "lp_m", seeds=[5])
    with pytest.raises(InputError, match="data_checksum"):
        complete(replace(run, corpus=Corpus("example", run.corpus.source, run.corpus.target.iloc[1:])), "bias")
    complete(replace(run, hardware=replace(run.hardware, precision="bfloat16")), "lp_m")
    assert run.store.load("lp_m") == stored


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 1, "se', "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "upgrade")],
)
def test_an_unreadable_result_is_named(run, content, message):
    complete(run, "lp_m", seeds=[0])
    (run.store.folder / "lp_m" / "seed-00.json").write_text(content)
    with pytest.raises(InputError, match=f"seed-00.json.*{message}"):
        complete(run, "lp_m")


@pytest.mark.parametrize("seeds", [None, [4], list(range(8, 30))])
def test_the_notebook_plans_the_job_it_is_sent(seeds):
    profile = get_profile("cpu")
    for job in plan(profile, select(profile, (), seeds)):
        assert plan(profile, select(profile, *request(profile, job))) == [job]


def test_a_panel_whose_model_cannot_be_had_is_skipped(run, tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(PANELS, "pca_bert", Panel("Tiny", tiny["bert"]))
    monkeypatch.setitem(PANELS, "pca_llama2_7b", Panel("Absent", str(tmp_path)))
    wanted = {"pca_bert": [0], "pca_llama2_7b": [0], "lp_m": [0]}
    ((name, reason),) = fetch_models(run, wanted).items()
    assert (name, reason.endswith("give --panel pca_llama2_7b=MODEL.")) == ("pca_llama2_7b", True)
    with pytest.raises(UnavailableError):
        fetch_models(replace(run, profile=replace(run.profile, model=str(tmp_path))), wanted)


def test_a_panel_takes_another_model_and_the_report_says_so(run, tiny):
    run.profile = replace(run.profile, panel_size=40, panel_models={"pca_falcon_1b": tiny["falcon"]})
    assert fetch_models(run, {"pca_falcon_1b": [0]}) == {}
    complete(run, "pca_falcon_1b")
    ((title, panel),) = Results(run.store.folder).panels().items()
    assert (title, panel["settings"]["model"]) == ("falcon for Falcon 1B", tiny["falcon"])
    assert panel["parameters"] < 100_000


@pytest.mark.parametrize(
    ("capability", "asked", "expected"),
    [((7, 0), None, "float16"), ((7, 5), None, "float16"), ((8, 0), None, "bfloat16"), ((7, 5), "float32", "float32")],
)
def test_a_gpu_without_bfloat16_embeds_in_float16_unless_told_otherwise(
    monkeypatch, tmp_path, capability, asked, expected
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    run = cached_run("smoke", data="example", out=tmp_path, device="cuda", precision=asked)
    assert run.hardware == Hardware("cuda", expected)


def test_the_notebook_takes_a_name_that_papermill_read_as_a_number(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert cached_run("smoke", data="example", out=2024).store.folder.resolve() == tmp_path / "2024"


def test_in_float16_frozen_models_are_half_the_size_and_training_is_float32(run, headed, monkeypatch):
    computed, forward = defaultdict(set), torch.nn.LayerNorm.forward

    def spy(layer, states):
        computed[torch.is_grad_enabled() and layer.training].add((layer.weight.dtype, states.dtype))
        return forward(layer, states)

    monkeypatch.setattr(torch.nn.LayerNorm, "forward", spy)
    sizes = replace(get_profile("smoke").recipes, gpt=headed["gpt2"], bert=headed["bert"])
    run.profile = replace(run.profile, panel_size=40, panel_models={"pca_falcon_7b": headed["gpt2"]}, recipes=sizes)
    run.hardware = Hardware("cpu", "float16")
    complete(run, "pca_falcon_7b", "lp_m", "layers", "frozen_sum_all_lstm", seeds=[0])
    assert computed == {False: {(torch.float16, torch.float16)}}
    complete(run, "ft_lp", "gpt_auxiliary", "bert_masked", seeds=[0])
    assert computed[True] == {(torch.float32, torch.float32)}
    assert run.store.load("lp_m")[0]["environment"]["precision"] == "float16"


@pytest.mark.parametrize("text", ["", "-1", "9-0", "1.5", "a", "0-99999999", "0,,1"])
def test_bad_seeds_are_refused(text):
    with pytest.raises(InputError, match="write 3, 0-9"):
        parse_seeds(text)


@pytest.mark.parametrize("seeds", [[0, 1, 5], "[0, 1, 5]", ["0-1", 5]])
def test_seeds_may_be_a_list_as_papermill_gives_one(seeds):
    assert parse_seeds(seeds) == [0, 1, 5]
