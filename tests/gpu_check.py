"""Does a GPU give the CPU's results, and how fast? `make gpu-check` runs this; it needs no network.

One job of each kind goes through papermill on tiny random models, once on the CPU in float32 and once on the device in
each precision. The tool's embedding is compared likewise. Then GPT-2 and MiniLM are timed at their real sizes.
On a machine with no GPU, the CPU in bfloat16 takes the device's place, which exercises this script and no more.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import transformers
import typer
from sentence_transformers import SentenceTransformer
from stand_ins import LLAMA, save_stand_ins, sized

import shift140
from shift140.encode.hardware import Hardware, choose_hardware
from shift140.encode.network import Network
from shift140.encode.readout import Readout
from shift140.encode.snapshot import find_model
from shift140.study.atlas.domains import unpacked
from shift140.study.report import published
from shift140.study.runs.corpus import load_corpus
from shift140.study.runs.profiles import GPT2, MINILM
from shift140.support.files import write_text
from shift140.train.finetune import Trainer
from shift140.train.probe import Schedule

JOBS = "lp_m,lp_m_dropout,ft_p,pca,likelihood,layers,instruct,gpt,bert,frozen,pairs,roberta,rlhf,cost"
ATLAS_JOBS = "probes_gpt2_p,ft_source_gpt2_p"
TINY_JOBS = "lp_m,ft_p,pca,gpt_auxiliary"
UNREPEATABLE = ("rlhf_weak", "rlhf_strong", "cost")  # sampled or timed, so they need only finish
COMPARED = ("loss", "auc", "M", "P")  # keys of a result; the last two hold rows, or the likelihood's losses
# The largest gap allowed, as a share of one plus the CPU's figure.
TOLERANCES = {"float32": 0.005, "bfloat16": 0.02, "float16": 0.02}
RATE = 0.003  # of the study's fine-tuning: high enough that one which learned nothing would be out of tolerance
EPOCHS = 4  # after these, training amplifies rounding, on a CPU too, and runs part for no fault of the device
LEAST_COSINE = 0.995
TWEET_TOKENS = (5, 35)  # about as in P


def reproduce(out, hardware, *options):
    """Run seed 0 of some jobs as a user would."""
    command = [sys.executable, "-c", "from shift140.cli import main; main()", "reproduce", "--profile=smoke", "--quiet"]
    command += [f"--model={GPT2}", f"--out={out}", f"--device={hardware.device}", f"--precision={hardware.precision}"]
    subprocess.run([*command, "--seeds=0", *options], check=True, stdout=subprocess.DEVNULL)


def figures(value, is_compared=False):
    """The numbers of a stored result that two devices should agree on."""
    if isinstance(value, dict) and "right" in value and "method" in value:  # a fit of the atlas
        return [np.mean([unpacked(bits, value["rows"]) for bits in value["right"]])]
    if isinstance(value, dict):
        return [each for key, inner in value.items() for each in figures(inner, is_compared or key in COMPARED)]
    if isinstance(value, list):
        return [each for inner in value for each in figures(inner, is_compared)]
    return [value] if is_compared and isinstance(value, float | int) else []


def run_jobs(hardware, tiny):
    """The figures of each experiment on some hardware."""
    out = Path("runs", f"{hardware.kind}-{hardware.precision}")
    settings = f"--set=fine_tune.learning_rate={RATE},fine_tune.epochs={EPOCHS}"
    reproduce(out, hardware, "--data=example", settings, f"--only={TINY_JOBS if tiny else JOBS}")
    if not tiny:
        reproduce(out, hardware, "--domains=example", f"--only={ATLAS_JOBS}")
    results = [json.loads(path.read_bytes()) for path in sorted(out.rglob("seed-00.json"))]
    assert {result["environment"]["device"] for result in results} == {hardware.kind}
    return {result["experiment"]: np.array(figures(result)) for result in results}


def largest_gaps(found, expected):
    """For each experiment that can be compared, its largest gap from the CPU's figures."""
    assert found.keys() == expected.keys()
    names = [name for name in expected if name not in UNREPEATABLE]
    gaps = {name: abs(found[name] - expected[name]) / (1 + abs(expected[name])) for name in names}
    return {name: round(float(each.max()), 5) for name, each in gaps.items()}


def least_cosines(texts, hardware):
    """For an encoder and two decoders, the least cosine between the tool's vector of a text there and on the CPU."""
    cosines = {}
    for model in (MINILM, GPT2, LLAMA):
        found = shift140.embed(texts, model=model, device=hardware.device, precision=hardware.precision, cache=False)
        expected = shift140.embed(texts, model=model, device="cpu", precision="float32", cache=False)
        cosines[model] = torch.cosine_similarity(torch.tensor(found), torch.tensor(expected)).min().item()
    return cosines


def seconds_for(work, rows, device):
    """The time that `work` takes on some rows, after a warm-up."""
    work(rows[:4])
    if device != "cpu":
        torch.accelerator.synchronize(device)
    start = time.perf_counter()
    work(rows)
    if device != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - start


def our_epoch(folder, hardware, batch_size):
    network = Network(find_model(str(folder)), Readout("last"), hardware, trainable=True)
    trainer = Trainer(network, Schedule(1e-5, epochs=1, batch_size=batch_size), seed=0)
    return lambda tokens: trainer.train_on(tokens, np.arange(len(tokens)) % 2, epoch=0, quiet=True)


def plain_epoch(folder, device):
    """The study's protocol as one would write it with transformers alone."""
    model = transformers.GPT2ForSequenceClassification.from_pretrained(folder, num_labels=1).to(device).train()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

    def epoch(tokens):
        for number, ids in enumerate(tokens):
            logit = model(torch.tensor([ids], device=device)).logits.squeeze()
            torch.nn.functional.binary_cross_entropy_with_logits(logit, logit.new_tensor(number % 2)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return epoch


def minutes_an_epoch(fastest, tiny):
    """The time to fine-tune GPT-2 on the study's 20,000 tweets, scaled up from fewer."""
    folder = Path(GPT2 if tiny else "full-size")
    if not tiny:
        transformers.GPT2Model(transformers.GPT2Config()).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder)
    rng = np.random.default_rng(0)
    n_tweets = 32 if fastest.kind == "cpu" else 640
    tokens = [rng.integers(10, 500, length).tolist() for length in rng.integers(*TWEET_TOKENS, n_tweets)]
    epochs = {
        "transformers, float32, batches of 1": lambda: plain_epoch(folder, fastest.device),
        "shift140, float32, batches of 1": lambda: our_epoch(folder, Hardware(fastest.device, "float32"), 1),
        f"shift140, {fastest.precision}, batches of 32": lambda: our_epoch(folder, fastest, 32),
    }
    study = published.COST.loc["FT"]
    scale = study["tweets"] / n_tweets / 60
    timed = {name: round(scale * seconds_for(make(), tokens, fastest.device), 2) for name, make in epochs.items()}
    return timed | {"the study, on an A100": study["seconds"] / 60}


def texts_a_second(texts, fastest, tiny):
    """How fast a model of MiniLM's size embeds texts of mixed lengths, here and in sentence-transformers."""
    folder = MINILM if tiny else "full-size-encoder"
    if not tiny:
        config = transformers.BertConfig(**sized(384, depth=6, heads=12), intermediate_size=1536)
        transformers.BertModel(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
    rng = np.random.default_rng(0)
    n_texts = 64 if fastest.kind == "cpu" else 50_000
    texts = np.array(texts, dtype=object)
    mixed = [" ".join(rng.choice(texts, size)) for size in rng.integers(1, 6, n_texts)]
    hardware = {"device": fastest.device, "precision": fastest.precision}
    peer = SentenceTransformer(folder, device=fastest.device)
    ways = {
        "sentence-transformers, as it comes": peer.encode,
        f"shift140, {fastest.precision}": lambda some: shift140.embed(some, model=folder, cache=False, **hardware),
    }
    return {name: round(n_texts / seconds_for(way, mixed, fastest.device)) for name, way in ways.items()}


def main(
    out: Annotated[Path, typer.Option(help="Where to store what was found.")] = Path("results/gpu_check.json"),
    tiny: Annotated[bool, typer.Option("--tiny", help="Run a few jobs, and time a tiny model.")] = False,
) -> None:
    """Compare the best device with the CPU, time it, and exit with 1 if they disagree."""
    started = time.perf_counter()
    os.environ |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}  # the jobs import what we import
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    fastest = choose_hardware()
    is_gpu = fastest.kind != "cpu"
    precisions = {"float32", fastest.precision} if is_gpu else {"bfloat16"}
    example = load_corpus("example")
    texts = [*example.source["text"], *example.target["text"]]

    gaps, cosines, failures = {}, {}, []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["SHIFT140_CACHE"] = str(Path(folder, "cache"))
        save_stand_ins(Path(folder), texts, dropout=False)  # each device draws its own dropout
        expected = run_jobs(Hardware("cpu", "float32"), tiny)
        guessing = {"ft_p": np.full_like(expected["ft_p"], np.log(2))}  # the losses of a model that learned nothing
        assert largest_gaps(guessing, {"ft_p": expected["ft_p"]})["ft_p"] > max(TOLERANCES.values())
        for precision in sorted(precisions):
            hardware = Hardware(fastest.device, precision)
            gaps[precision] = largest_gaps(run_jobs(hardware, tiny), expected)
            cosines[precision] = least_cosines(texts, hardware)
            failures += [
                f"{name} in {precision}" for name, gap in gaps[precision].items() if not gap <= TOLERANCES[precision]
            ]
            failures += [
                f"{name} in {precision}" for name, each in cosines[precision].items() if not each >= LEAST_COSINE
            ]
        minutes = minutes_an_epoch(fastest, tiny)
        speeds = texts_a_second(texts, fastest, tiny)

    found = {
        "hardware": fastest.name,
        "is_gpu": is_gpu,
        "is_tiny": tiny,
        "versions": {name: version(name) for name in ("torch", "transformers")},
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.perf_counter() - started),
        "largest_gaps": gaps,
        "least_cosines": cosines,
        "minutes_an_epoch": minutes,
        "texts_a_second": speeds,
        "failures": failures,
    }
    text = json.dumps(found, indent=1)
    write_text(out, text + "\n")
    print(text)
    print(
        f"{fastest.name}: "
        + (f"{', '.join(failures)} differ from" if failures else "all agree with")
        + " the CPU in float32."
    )
    if not is_gpu:
        print("No GPU was found, so none was checked.")
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
