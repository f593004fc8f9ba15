"""Local copies and both downloads, on a small imitation of Sentiment140 and a local server."""

import csv
import hashlib
import io
import json
import socket
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest
from huggingface_hub import constants

from shift140.study.runs import corpus as corpora
from shift140.study.runs.corpus import FILE_NAMES, HUB_NAME, HUB_REVISION, load_corpus
from shift140.support.errors import InputError, UnavailableError

P = [(0, "rain again "), (0, 'a "quoted", café £5'), (4, "NA"), (4, " sun  at last ")]
M = [(4, "fine kettle"), (2, "a kettle"), (0, "bad kettle")]
COLUMNS = ["label", "id", "date", "query", "user", "text"]


def table(rows):
    return pd.DataFrame([(label, 7, "today", "NO_QUERY", "user", text) for label, text in rows], columns=COLUMNS)


def csv_text(rows, **options):
    return table(rows).to_csv(**{"header": False, "index": False, "quoting": csv.QUOTE_ALL} | options)


def archive(p=P, m=M, folder=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, rows in zip(FILE_NAMES, (p, m), strict=True):
            file.writestr(folder + name, csv_text(rows).encode("latin-1"))
    return buffer.getvalue()


def assert_is_the_imitation(loaded):
    assert loaded.source["text"].to_dict() == {row: text for row, (_, text) in enumerate(P, start=1)}
    assert loaded.source["label"].tolist() == [0, 0, 1, 1]
    assert loaded.target["label"].to_dict() == {1: 1, 3: 0}


@pytest.fixture(autouse=True)
def small_shape(monkeypatch):
    monkeypatch.delenv("SHIFT140_DATA", raising=False)
    monkeypatch.setattr(corpora, "LABEL_COUNTS", ({0: 2, 4: 2}, {0: 1, 2: 1, 4: 1}))


@pytest.fixture
def pages(monkeypatch, tmp_path):
    """What a local server, standing in for both hosts, answers: path -> (body, promised length). Otherwise 403."""
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(urlsplit(self.path).path)
            body, length = pages.get(path, (b"", 0))
            self.send_response(200 if path in pages else 403)
            self.send_header("Content-Length", str(length or len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(corpora, "ARCHIVE_URL", f"{address}/archive.zip")
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield pages
        server.shutdown()


@pytest.mark.parametrize(("data", "folder"), [("any.zip", ""), (".", ""), ("any.zip", "trainingandtestdata/")])
def test_a_zip_or_its_folder(tmp_path, data, folder):
    (tmp_path / "any.zip").write_bytes(archive(folder=folder))
    assert_is_the_imitation(load_corpus(tmp_path / data))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "options",
    [{}, {"lineterminator": "\r\n"}, {"quoting": csv.QUOTE_MINIMAL}, {"sep": ";"}, {"sep": "\t"}, {"header": True}],
)
def test_two_csv_files_however_they_were_saved(tmp_path, monkeypatch, encoding, options):
    for name, rows in zip(FILE_NAMES, (P, M), strict=True):
        (tmp_path / name).write_bytes(csv_text(rows, **options).encode(encoding))
    monkeypatch.setenv("SHIFT140_DATA", str(tmp_path))
    assert_is_the_imitation(load_corpus())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (archive()[:100], "not a whole zip"),
        (archive(p=P[:3]), "rows per label"),
        (archive(m=[*M[:2], ("bad", "label")]), "Row #3"),
        (b"PK\x05\x06" + bytes(18), "does not hold"),
    ],
    ids=["absent", "truncated", "short", "bad label", "empty"],
)
def test_a_bad_local_copy_is_an_error_even_where_the_example_would_do(tmp_path, content, message):
    if content:
        (tmp_path / "data.zip").write_bytes(content)
    with pytest.raises(InputError, match=f"{message}.*--data"):
        load_corpus(tmp_path / "data.zip", fall_back=True)


def test_the_archive_is_downloaded_once(pages, monkeypatch):
    content = archive()
    pages["/archive.zip"] = (content, None)
    monkeypatch.setattr(corpora, "ARCHIVE_SHA256", hashlib.sha256(content).hexdigest())
    assert_is_the_imitation(load_corpus())
    pages.clear()
    assert_is_the_imitation(load_corpus())


@pytest.mark.parametrize(
    ("page", "cause"),
    [(None, "answered 403"), ((archive()[:99], 999), "broke off"), ((archive(), None), "wrong checksum")],
)
def test_a_failed_download_keeps_nothing(pages, own_cache, page, cause):
    if page:
        pages["/archive.zip"] = page
    with pytest.raises(UnavailableError, match=f"{cause}.*--data"):
        load_corpus()
    assert not any(path.is_file() for path in own_cache.rglob("*"))


def test_a_host_that_says_nothing_is_given_up(pages, monkeypatch):
    monkeypatch.setattr(corpora, "_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(corpora, "ARCHIVE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/archive.zip")
        start = time.monotonic()
        with pytest.raises(UnavailableError, match="could not be reached"):
            load_corpus()
    assert time.monotonic() - start < 20  # pooch's own timeout is 30 seconds


def test_the_example_stands_in_and_says_so(pages, capsys):
    assert load_corpus(fall_back=True).name == "example"
    assert "model-written and model-labelled" in capsys.readouterr().err


def test_the_hub_is_tried_next_and_its_file_names_are_listed(pages, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    names = {"sentiment140/train/0000.parquet": P, "sentiment140/test/unguessable.parquet": M}
    listing = {"id": HUB_NAME, "siblings": [{"rfilename": name} for name in [".gitattributes", *names]]}
    pages[f"/api/datasets/{HUB_NAME}/revision/{HUB_REVISION}"] = (json.dumps(listing).encode(), None)
    for name, rows in names.items():
        parquet = table(rows).rename(columns={"label": "sentiment"}).drop(columns="id").to_parquet()
        pages[f"/datasets/{HUB_NAME}/resolve/{HUB_REVISION}/{name}"] = (parquet, None)
    assert_is_the_imitation(load_corpus())

    pages.clear()
    (tmp_path / "local.zip").write_bytes(archive())
    assert load_corpus().checksum == load_corpus(tmp_path / "local.zip").checksum
