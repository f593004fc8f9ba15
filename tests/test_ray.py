"""`--engine ray` on a real two-node cluster, on loopback, gives a local run's results, also if a worker is killed."""

import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import pandas as pd
import psutil
import pytest
from made_up import UNUSUAL, sentences
from ray.cluster_utils import Cluster
from studying import complete

from shift140 import DEFAULT_MODEL
from shift140.study.runs.experiment import open_run
from shift140.study.runs.profiles import get_profile


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("SHIFT140_CACHE", str(tmp_path_factory.mktemp("cache")))
        # That server is not needed, and would ask the network which cloud it is on.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *arguments, **options: None)
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        nodes = Cluster()
        for _ in range(2):
            options = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "object_store_memory": 10**8}
            nodes.add_node(num_cpus=1, num_gpus=0, **options)
        patch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")  # the program must work this out
        yield nodes
        nodes.shutdown()


def workers(title):
    """This cluster's processes that are running something with that title."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            name = " ".join(process.cmdline())
            if name.startswith("ray::") and title in name:
                found.append(process)
    return found


def run_and_kill(cluster, arguments, title, is_halfway, out=None):
    """Run the program on the cluster, and kill a worker once both nodes are busy and `is_halfway()`."""
    command = [sys.executable, "-c", "from shift140.cli import main; main()", *map(str, arguments)]
    with subprocess.Popen([*command, "--engine=ray", f"--address={cluster.address}"], stdout=out) as run:
        try:
            give_up = time.monotonic() + 240
            while not (is_halfway() and len({worker.ppid() for worker in workers(title)}) == 2):
                assert run.poll() is None, "it ended before a worker could be killed"
                assert time.monotonic() < give_up, "the two nodes were never busy together"
                time.sleep(0.05)
            workers(title)[0].kill()
            assert run.wait(240) == 0
        finally:
            run.kill()


def test_embed(cluster, call, tmp_path):
    texts = [f"The tram number {number} was late again" if number % 50 else "" for number in range(1, 4000)]
    source = tmp_path / "trams.txt"
    source.write_text("\n".join(texts))
    local, spread = tmp_path / "local", tmp_path / "spread"
    arguments = ["embed", source, "--shard-rows=100", "--device=cpu", "--out"]
    assert call(*arguments, local)[0] == 0
    run_and_kill(cluster, [*arguments, spread], "MapWorker", lambda: 10 < len(list(spread.glob("part-*"))) < 30)
    assert {path.name: path.read_bytes() for path in spread.glob("[_p]*")} == {
        path.name: path.read_bytes() for path in local.glob("[_p]*")
    }


@pytest.mark.usefixtures("one_thread")  # as on each node
def test_reproduce(cluster, capfd, tiny, tmp_path):
    local, spread = tmp_path / "local", tmp_path / "spread"
    arguments = ["reproduce", "--profile=smoke", "--data=example", "--only=lp_m,lp_p", "--device=cpu"]
    arguments += ["--model", tiny["bert"], "--precision=float32", "--out"]  # so that no kernel imports transformers
    complete(open_run(get_profile("smoke", tiny["bert"]), "example", local, "cpu", "float32"), "lp_m", "lp_p")
    capfd.readouterr()
    run_and_kill(cluster, [*arguments, spread, "-q"], "on_worker", lambda: len(list(spread.glob(".work/*.ipynb"))) == 2)
    assert capfd.readouterr().err == ""
    pd.testing.assert_frame_equal(pd.read_csv(spread / "summary.csv"), pd.read_csv(local / "summary.csv"))
    assert json.loads((spread / "run.json").read_bytes()) == json.loads((local / "run.json").read_bytes())


def test_every_row(cluster, call, tmp_path):
    reference, current = tmp_path / "reference.txt", tmp_path / "current.txt"
    short = partial(sentences, lengths=(3, 6))  # embedding them is most of this test's time
    reference.write_text("\n".join(short(5200, 1)))  # more than a sample takes
    current.write_text("\n".join(short(30, 2, UNUSUAL[:10]) + short(500, 3)))
    arguments = ["check", reference, current, "--max-rows=all", "--device=cpu", "--json"]
    arguments += ["--model", DEFAULT_MODEL]  # or so little text would also get a second encoder
    assert call(*arguments[:3], "--engine=ray")[0] == 2
    local = json.loads(call(*arguments)[1])
    with (tmp_path / "spread.json").open("w+") as out:
        run_and_kill(cluster, arguments, "_embed_task", lambda: True, out)
        out.seek(0)
        assert json.load(out) == local
    assert local["statistics"]["every cluster"] < 0.001


def test_an_address_with_no_cluster_is_refused_at_once(call, tmp_path):
    source = tmp_path / "a.txt"
    source.write_text("late")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        status, _, errors = call("embed", source, "--out", tmp_path / "out", "--engine=ray", "--address", address)
    assert status == 2
    assert "Cannot reach a Ray cluster" in errors


def test_a_corpus_is_searched_as_on_one_machine(cluster, call, tmp_path):
    items, corpus = sentences(20, 1, lengths=(12, 16)), sentences(40_000, 2)
    corpus[::4000] = [f"{corpus[0]} {text} {corpus[1]}" for text in items[:10]]
    for name, texts in {"items.csv": items, "corpus.csv": corpus}.items():
        pd.DataFrame({"text": texts}).to_csv(tmp_path / name, index=False)
    arguments = ["audit", tmp_path / "items.csv", "--corpus", tmp_path / "corpus.csv", "--embed-mb=0", "--json"]
    command = [sys.executable, "-c", "from shift140.cli import main; main()", *map(str, arguments)]
    spread = json.loads(subprocess.check_output([*command, "--engine=ray", f"--address={cluster.address}"]))
    assert [leak["other_position"] for leak in spread["leaks"]] == list(range(0, 40_000, 4000))
    assert spread["leaks"] == json.loads(call(*arguments)[1])["leaks"]
