"""`shift140 reproduce` as a user runs it: real processes, real kernels."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import psutil
import pytest
from huggingface_hub import constants as hub_constants
from nbclient.exceptions import DeadKernelError
from studying import complete

from shift140.study.report.results import Results, provenance
from shift140.study.runs import kernel, reproduce
from shift140.study.runs.experiment import open_run
from shift140.study.runs.profiles import PROFILES, get_profile
from shift140.study.runs.store import Store

BIN = Path(sys.executable).parent


@pytest.fixture
def command(tiny, tmp_path):
    options = ["--profile", "smoke", "--data", "example", "--model", tiny["gpt2"], "--out", str(tmp_path / "out")]
    return [str(BIN / "shift140"), "reproduce", *options]


def results(out):
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in out.glob("*/seed-*.json")}


LISTING_IMPORTS = """
import sys
from shift140 import cli
from shift140.study.report import site

cli.app(standalone_mode=False)
print(*sys.modules)
"""


def test_after_a_kill_two_processes_share_the_rest_and_only_their_kernels_import_torch(command, call, tiny, tmp_path):
    # A probe on a BERT in float32 does without transformers, which is slow to import.
    command += ["--only", "lp_m,bias,ft_m", "--model", tiny["bert"], "--precision", "float32"]
    complete(open_run(get_profile("smoke", tiny["bert"]), "example", tmp_path / "out", precision="float32"), "lp_m")
    # This keeps the second job from finishing, so that it is killed while it holds its own lock.
    with Store(tmp_path / "out").lock("bias-0-training"):
        killed = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
        assert any(line.strip() == "[1/2] bias-0-to-1" for line in killed.stderr)
        for process in [killed, *killed.children(recursive=True)]:
            process.kill()
        killed.communicate()
    before = results(tmp_path / "out")
    assert sorted(before) == ["lp_m/seed-00.json", "lp_m/seed-01.json"]

    listing = [sys.executable, "-c", LISTING_IMPORTS, *command[1:], "--device=cpu"]
    with subprocess.Popen(listing, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as other:
        assert any(line.strip() == "[1/2] bias-0-to-1" for line in other.stderr)
        status, _, ours = call(*command[1:])
        imported, theirs = other.communicate()
    assert (status, other.returncode) == (0, 0), ours + theirs
    assert (ours + theirs).count(" took ") == 2, ours + theirs
    assert "bias-0-to-1 took" in theirs
    assert {"papermill", "torch", "transformers"} & {*imported.split()} == {"papermill"}
    assert results(tmp_path / "out").items() > before.items()
    summary = (tmp_path / "out" / "summary.csv").read_text().splitlines()
    assert [line.split(",")[:2] for line in summary[1:]] == [["lp_m", "2"], ["ft_m", "1"], ["bias", "2"]]


def test_a_plain_papermill_run_counts_as_done(command, call, tiny, tmp_path):
    parameters = {"experiment": "lp_m", "seed": 7, "model": tiny["gpt2"], "data": "example", "out": tmp_path / "out"}
    parameters["precision"] = "float16"
    flags = [str(word) for name, value in parameters.items() for word in ("-p", name, value)]
    subprocess.run([BIN / "papermill", kernel.notebook_path(), tmp_path / "executed.ipynb", *flags], check=True)
    result = json.loads((tmp_path / "out" / "lp_m" / "seed-07.json").read_text())
    assert result["seed"] == 7
    assert {"device", "precision", "versions"} <= result["environment"].keys()
    assert result["environment"]["precision"] == "float16"

    status, _, errors = call(*command[1:], "--only", "lp_m", "--seeds", "7")
    assert (status, "1 of 1 jobs are done" in errors) == (0, True)
    status, _, errors = call(*command[1:], "--model", tiny["bert"])
    assert (status, "other settings" in errors) == (2, True)


def test_settings_reach_the_job_and_a_folder_holds_one_set_of_them(command, call, tmp_path):
    asked = [*command[1:], "--only", "lp_m", "--seeds", "0"]
    assert call(*asked, "--set", "learning_rate=3e-3", "--set", "Epochs=2, pooling=mean")[0] == 0
    (result,) = Store(tmp_path / "out").load("lp_m")
    probe = result["settings"]["probe"]
    assert (probe["learning_rate"], probe["epochs"], result["settings"]["pooling"]) == (0.003, 2, "mean")
    assert len(result["parts"]["test"]["accuracy"]) == 2
    assert "`pooling=mean`" in provenance(Results(tmp_path / "out"))
    status, _, errors = call(*asked)
    assert (status, "Give --out a new folder" in errors) == (2, True)


def test_the_paper_profile_is_in_float32_unless_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("shift140.encode.hardware._has_bfloat16", lambda device: True)
    paper, cpu = (replace(get_profile(name), p_size=10) for name in ("paper", "cpu"))
    runs = [
        open_run(each, "example", tmp_path, "cpu", asked)
        for each, asked in [(paper, None), (paper, "bfloat16"), (cpu, None)]
    ]
    assert [run.hardware.precision for run in runs] == ["float32", "bfloat16", "bfloat16"]


def test_the_slurm_recipe_moves_the_models_and_keeps_the_login(tmp_path):
    guide = "\n".join(cell.source for cell in nbformat.read(kernel.notebook_path("guide/batches.ipynb"), 4).cells)
    exports = re.findall(r"^export .*", guide, re.MULTILINE)
    show = 'from huggingface_hub.constants import *; print(HF_HUB_CACHE, HF_TOKEN_PATH, sep="\\n")'
    script = "\n".join([*exports, shlex.join([sys.executable, "-c", show])])
    models, token = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    assert Path(models).is_relative_to(tmp_path)
    assert token == hub_constants.HF_TOKEN_PATH


def test_download_only_runs_nothing(command, call, tmp_path):
    status, output, _ = call(*command[1:], "--only", "lp_m", "--download-only")
    assert (status, output) == (0, "Ready to run offline on example.\n")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--profile", "gpu"], "choose from smoke, cpu, paper"),
        (["--profile", "cpu"], "too small"),
        (["--only", "lp"], "choose from rf_lp_p"),
        (["--only", "cost", "--seeds", "3"], "only seed 0"),
        (["--seeds", "nine"], "write 3, 0-9"),
        (["--device", "abacus"], "no device 'abacus'"),
        (["--precision", "int8"], "one of float32, bfloat16, float16"),
        (["--panel", "falcon=./falcon"], "one of pca_minilm"),
        (["--panel", "pca_minilm"], "as PANEL=MODEL"),
        (["--panel", "pca_bert=./bert"], "give --only pca_bert"),
        (["--only", "pca_minilm", "--panel", f"pca_minilm={Path(__file__).parent}"], "give --panel pca_minilm=MODEL"),
        (["--data", "absent.zip"], "absent.zip does not exist"),
        (["--out", __file__], "Cannot write to"),
        (["--model", Path(__file__).parent], "lacks config.json"),
    ],
)
def test_bad_input_exits_2_with_one_line(command, call, options, message):
    status, output, errors = call(*command[1:], *options)
    assert (status, output) == (2, "")
    assert errors.splitlines()[-1].startswith("Error: ")
    assert message in errors.splitlines()[-1]


@pytest.mark.parametrize(("error", "status"), [(OSError(28, "No space left on device"), 3), (KeyboardInterrupt(), 130)])
def test_other_failures_never_exit_1(command, call, monkeypatch, error, status):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(kernel.papermill, "execute_notebook", fail)
    assert call(*command[1:], "--only", "lp_m")[0] == status


def test_a_failed_job_does_not_stop_the_others(command, call, monkeypatch):
    def die(*arguments, **options):
        raise DeadKernelError("gone")

    monkeypatch.setattr(kernel.papermill, "execute_notebook", die)
    status, _, errors = call(*command[1:], "--only", "lp_m", "--only", "ft_m")
    assert (status, "lp_m-0-to-1, ft_m-0 failed" in errors) == (3, True)


@pytest.mark.parametrize(("shares_kernel", "expected"), [(True, [0, 1, 1, 0, 1]), (False, [0] * 5)])
def test_a_kernel_serves_the_next_job_only_if_the_profile_allows_and_the_last_succeeded(
    command, call, monkeypatch, shares_kernel, expected
):
    is_running, found = [0], []

    def execute(kernel, store, name, parameters):
        found.append(is_running[0])
        is_running[0] = 1
        return "failed" if name == "lp_m-0-to-1" else None

    monkeypatch.setitem(PROFILES, "smoke", replace(PROFILES["smoke"], shares_kernel=shares_kernel))
    monkeypatch.setattr(reproduce, "execute", execute)
    monkeypatch.setattr(reproduce.Kernel, "close", lambda kernel: is_running.__setitem__(0, 0))
    call(*command[1:], "--only", "data,lp_p,lp_m,bias,ft_m")
    assert found == expected


@pytest.fixture
def jobs_run(monkeypatch, tmp_path):
    """Put other code after the notebook's parameters."""

    def jobs_run(code):
        notebook = nbformat.read(kernel.notebook_path(), as_version=4)
        notebook.cells[3:] = [nbformat.v4.new_code_cell(code)]
        nbformat.write(notebook, tmp_path / "{other}.ipynb")
        monkeypatch.setattr(kernel, "notebook_path", lambda: tmp_path / "{other}.ipynb")

    return jobs_run


def test_a_job_gets_its_options_whatever_their_characters(command, call, jobs_run, tiny, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    out, model = '-{seed} {0} }{ "$HOME" \\n é', shutil.copytree(tiny["bert"], "{model}=a,b")
    jobs_run("import json\nwith open('given.json', 'w') as file:\n    json.dump([out, panel, precision], file)")
    options = [f"--out={out}", "--only=pca_bert", f"--panel=pca_bert={model}", "--precision=float16"]
    assert call(*command[1:], *options)[0] == 0
    assert json.loads(Path("given.json").read_text()) == [out, f"pca_bert={model}", "float16"]
    assert Path(out, ".work", "pca_bert-0.ipynb").exists()


SLOW_STEP = """
import sys
import time

from shift140.support.progress import progress_bar

print("A library's warning", file=sys.stderr)
with progress_bar("Counting", 3, "text") as bar:
    bar.start_t = bar.last_print_t = time.time() - 100
    bar.update()
"""


def test_a_log_gets_plain_lines_from_a_kernel_and_quiet_gives_none(command, call, jobs_run):
    jobs_run(SLOW_STEP)
    status, _, errors = call(*command[1:], "--only", "data")
    assert (status, errors.split("\n")[2:5]) == (0, ["[1/1] data-0", "A library's warning", "Counting: 1 of 3"])
    assert call(*command[1:], "--only", "data", "--quiet")[::2] == (0, "")


def test_a_terminal_gets_bars_from_a_kernel(command, call, jobs_run, monkeypatch):
    jobs_run(SLOW_STEP)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rCounting:  33%|" in call(*command[1:], "--only", "data")[2]


def test_after_a_kernel_dies_the_next_job_gets_a_new_one(command, call, jobs_run):
    jobs_run("import os\nif experiment == 'lp_m':\n    os._exit(1)")
    status, _, errors = call(*command[1:], "--only", "lp_m,ft_m")
    assert (status, "lp_m-0-to-1 lost its kernel" in errors, "ft_m-0 took" in errors) == (3, True, True)
