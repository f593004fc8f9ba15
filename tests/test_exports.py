"""What people really export gives the rows of the clean file, or a refusal that names it; never another answer."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import sys
import tarfile
import threading
import uuid
import zipfile
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlwt
from pyarrow import feather

from shift140 import InputError, check
from shift140.inputs.reading import ReadOptions, read
from shift140.render.wording import note_text

pytestmark = pytest.mark.usefixtures("here")

THINGS = ["tram", "café", "parcel", "refund", "app", "bill", "driver", "room", "card", "soup"]
STATES = ["was late again", "is fine, thanks", 'got a "no"', "never came", "cost too much"]
TEXTS = [f"My {thing} {state} {when}" for when in ("today", "last week") for thing in THINGS for state in STATES]
LABELS = ["pos", "neg"] * 50
FRAME = pd.DataFrame({"feedback": TEXTS, "label": LABELS})
CSV = FRAME.to_csv(index=False)
IDS = [str(uuid.UUID(bytes=np.random.default_rng(seed).bytes(16))) for seed in range(100)]


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def texts_of(source, *columns, **wanted):
    return read(source, "reference", ReadOptions(columns, **wanted)).texts()


def notes_of(source):
    return " ".join(map(note_text, read(source, "reference").notes))


def lines(make, texts=TEXTS):
    return "".join(json.dumps(make(text, id_)) + "\n" for text, id_ in zip(texts, IDS, strict=True))


def table(make):
    return pd.DataFrame([make(text, id_) for text, id_ in zip(TEXTS, IDS, strict=True)]).to_csv(index=False)


def turns(text, *, answer=None, system=None):
    said = {"system": system, "user": text, "assistant": answer}
    return [{"role": role, "content": content} for role, content in said.items() if content]


def zipped(**files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(name, content):
    stream = io.BytesIO()
    member = tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def as_xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Remarks")
    for (row, column), cell in np.ndenumerate(np.array(rows, object)):
        sheet.write(row, column, cell)
    return written(book.save)


def as_xlsx(rows):
    return written(lambda stream: pd.DataFrame(rows).to_excel(stream, header=False, index=False))


ROWS = [["feedback", "label"], *FRAME.to_numpy().tolist()]
RECORDS = FRAME.to_dict("records")
PLAIN = "\n".join(TEXTS) + "\n"
EXPORTS = {
    # Chats, tokens and traces
    "chat.jsonl": lines(lambda text, id_: {"id": id_, "messages": turns(text)}),
    "chat with a title.jsonl": lines(lambda text, id_: {"title": f"About {text[3:9]} {id_[:3]}", "chat": turns(text)}),
    "system prompt.jsonl": lines(
        lambda text, id_: {"id": id_, "messages": turns(text, system="You help our customers.")}
    ),
    "sharegpt.json": json.dumps(
        [{"id": IDS[at], "conversations": [{"from": "human", "value": text}]} for at, text in enumerate(TEXTS)]
    ),
    "bare turns.jsonl": lines(lambda text, _: turns(text)),
    "parts.jsonl": lines(
        lambda text, id_: {
            "messages": turns(
                [
                    {"type": "text", "text": text},
                    {"type": "image_url", "image_url": {"url": f"https://a.example/{id_}"}},
                ]
            )
        }
    ),
    "some parts.jsonl": lines(
        lambda text, id_: {"messages": turns(text if id_ < "8" else [{"type": "text", "text": text}])}
    ),
    "batch.jsonl": lines(
        lambda text, id_: {"custom_id": id_, "url": "/v1/chat", "body": {"model": "m-1", "messages": turns(text)}}
    ),
    "mapping.jsonl": lines(
        lambda text, id_: {"mapping": {id_: {"message": {"author": {"role": "user"}, "content": {"parts": [text]}}}}}
    ),
    "chat.parquet": pd.DataFrame({"id": IDS, "messages": list(map(turns, TEXTS))}).to_parquet(),
    "chat as pandas prints it.csv": table(lambda text, id_: {"id": id_, "messages": turns(text)}),
    "tokens.jsonl": lines(lambda text, id_: {"id": id_, "tokens": text.split(), "ner_tags": [0] * len(text.split())}),
    "tagged tokens.jsonl": lines(
        lambda text, id_: {"tokens": text.split(), "tags": [f"B-{each[:2].upper()}" for each in text.split()]}
    ),
    "trace.csv": table(
        lambda text, id_: {"id": id_, "name": "chat turn", "input": json.dumps({"question": text, "user": id_})}
    ),
    "trace of chats.csv": table(
        lambda text, id_: {
            "input": json.dumps({"messages": turns(text)}),
            "output": json.dumps({"content": f"We are sorry to hear of it, {id_[:4]}"}),
        }
    ),
    "trace of strings.csv": table(lambda text, id_: {"id": id_, "input": json.dumps(text)}),
    "trace, some plain.csv": table(
        lambda text, id_: {"id": id_, "input": text if id_ < "8" else json.dumps({"query": text})}
    ),
    "trace.tsv": "id\tinput\n"
    + "".join(f"{id_}\t{json.dumps({'query': text})}\n" for text, id_ in zip(TEXTS, IDS, strict=True)),
    "spans.jsonl": lines(
        lambda text, id_: {"spanId": id_, "attributes": [{"key": "llm.prompt", "value": {"stringValue": text}}]}
    ),
    "among machines.csv": table(
        lambda text, id_: {
            "link": f"https://a.example/long/path/of/words/{id_}",
            "when": f"Monday January 5, 2009 at 3:{ord(id_[0]) % 60:02} PM",
            "hash": id_ * 3,
            "said": text,
        }
    ),
    "tokens as numpy prints them.csv": table(lambda text, id_: {"id": id_, "tokens": np.array(text.split(), object)}),
    # Tables under other names, and other people's headers
    "table.txt": CSV,
    "table.dat": FRAME.to_csv(index=False, sep=";"),
    "no header.txt": FRAME.to_csv(index=False, header=False),
    "one column.txt": pd.DataFrame({"text": TEXTS}).to_csv(index=False),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in zip(TEXTS, LABELS, strict=True)),
    "question.csv": FRAME.set_axis(["How did we do on your last visit to us?", "Mood"], axis=1).to_csv(index=False),
    "lone question.csv": FRAME["feedback"].rename("What could we do better next time?").to_csv(index=False),
    "form.csv": table(
        lambda text, id_: {
            "Timestamp": f"1/5/2024 10:{ord(id_[0]) % 60:02}",
            "Tell us anything else that you would like to.": text,
        }
    ),
    "lone name.csv": FRAME["feedback"].rename("Customer feedback").to_csv(index=False),
    "caption.csv": "Exported by:,Anna\nDate:,5 January\n\n" + CSV,
    "total.csv": CSV + "\nTotal,100\n",
    "total in words.csv": CSV + "Total:,100 responses\n",
    "summe.csv": CSV + "Summe,100\n",
    "dated.csv": CSV + "\nGenerated on 2024-03-01 by Anna,\n",
    "count.csv": CSV + "(100 rows)\n",
    "count.txt": PLAIN + "(100 rows)\n",
    "dressed.xlsx": as_xlsx([["Exported by:", "Anna"], [None, None], *ROWS, [None, None], ["Total", 100]]),
    "backslashes.csv": FRAME.to_csv(index=False, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "backslashes.tsv": FRAME.to_csv(index=False, doublequote=False, escapechar="\\", sep="\t"),
    # JSON in its wrappings
    "tweets.js": "window.YTD.tweets.part0 = "
    + json.dumps([{"tweet": {"id": "17", "full_text": text}} for text in TEXTS], indent=1),
    "answer.json": json.dumps({"status": "ok", "message": "All is well", "data": {"items": RECORDS}}),
    "answer with more.json": json.dumps({"meta": {"warnings": ["slow"], "page": 1}, "data": {"items": RECORDS}}),
    "printed by jq.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "array.txt": json.dumps(TEXTS),
    # Containers
    "one.zip": zipped(**{"export/remarks.csv": CSV, "README.txt": "About", "__MACOSX/._remarks.csv": "x"}),
    "shards.zip": zipped(**{"a.csv": FRAME[:50].to_csv(), "b.csv": FRAME[50:].to_csv()}),
    "one.tar.gz": tarred("remarks.csv", CSV.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.csv.xz": lzma.compress(CSV.encode()),
    "a.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "a.feather": written(lambda stream: feather.write_feather(FRAME, stream)),
    "a.xls": as_xls([["Remarks of March", ""], *ROWS]),
    "a.xlsm": as_xlsx(ROWS),
    "really a csv.xls": CSV,
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_texts_of_the_clean_file(name):
    assert texts_of(saved(name, EXPORTS[name])) == TEXTS


def test_a_chat_of_one_turn_is_checked_as_the_same_text_in_a_table(hashed):
    other = [f"Is there a {thing} {state}?" for thing in THINGS for state in STATES]
    chat, plain = (check(saved(name, EXPORTS[name]), other).to_dict() for name in ("chat.jsonl", "table.txt"))
    assert (chat.pop("reference")["text_columns"], plain.pop("reference")["text_columns"]) == (
        ["messages.content"],
        ["feedback"],
    )
    assert chat == plain
    assert chat["verdict"] == "shift"


def test_a_role_picks_among_the_turns(hashed, call):
    saved(
        "a.jsonl",
        lines(lambda text, id_: {"messages": turns(text, answer=f"Sorry {id_}", system=f"You are in {text[3:6]}")}),
    )
    assert texts_of("a.jsonl")[0] == f"You are in tra\n{TEXTS[0]}\nSorry {IDS[0]}"
    assert texts_of("a.jsonl", roles=["Human"]) == texts_of("a.jsonl", "MESSAGES", roles=["user"]) == TEXTS
    assert "never varies" in notes_of(saved("b.jsonl", EXPORTS["system prompt.jsonl"]))
    assert json.loads(call("check", "a.jsonl", saved("a.csv", CSV), "--role", "user", "--json")[1])["p_value"] == 1
    assert "its roles are 'assistant', 'system', 'user'" in call("check", "a.jsonl", "a.csv", "--role", "agent")[2]
    assert "leave out --role" in call("check", "a.csv", "a.csv", "--role", "user")[2]


def test_one_odd_system_prompt_makes_no_shift(hashed):
    def chats(name, last_prompt):
        prompts = dict.fromkeys(IDS, "You help our customers.") | {IDS[-1]: last_prompt}
        return saved(name, lines(lambda text, id_: {"messages": turns(text, system=prompts[id_])}))

    odd, even = chats("odd.jsonl", "Be brief."), chats("even.jsonl", "You help our customers.")
    assert texts_of(odd) == [*TEXTS[:-1], f"Be brief.\n{TEXTS[-1]}"]
    assert not check(odd, even).shifted


def test_a_name_beside_a_short_text_is_not_taken_for_it():
    authors = lines(lambda text, id_: {"author": {"name": f"Anna Chen {id_[:6]} Smith"}, "data": {"remark": text}})
    with pytest.raises(InputError, match=r"give --text-column one of .*'data.remark'"):
        texts_of(saved("authors.jsonl", authors))


def test_lines_with_a_comma_or_a_backslash_are_kept_whole():
    prices = [f"{text} at 3,{at:02} euros" for at, text in enumerate(TEXTS)]
    assert texts_of(saved("prices.txt", "\n".join(prices))) == prices
    paths = [f"{text} in C:\\temp\\new" for text in TEXTS]
    assert texts_of(saved("paths.tsv", "id\ttext\n" + "".join(f"7\t{text}\n" for text in paths))) == paths


def test_a_header_that_may_be_a_text_is_withheld_with_the_texts(hashed):
    asked = saved("asked.csv", FRAME["feedback"].rename("Why has Zebulon not paid?").to_csv(index=False))
    shown, withheld = (json.dumps(check(asked, TEXTS, no_text=each).to_dict()) for each in (False, True))
    assert ("Zebulon" in shown, "Zebulon" in withheld) == (True, False)


def test_one_name_reaches_any_field_through_lists_and_json():
    def trace(text, id_):
        return {"body": json.dumps({"messages": turns(text), "meta": {"user": id_, "at": [{"day": 5}]}})}

    rows = read(
        saved("a.csv", table(trace)),
        "reference",
        ReadOptions(["body.messages.content"], required=["body.meta.user", "body.meta.at.day"]),
    )
    assert (rows.texts(), *(cells.tolist() for cells in rows.columns.values())) == (TEXTS, IDS, [5] * 100)


def test_escapes_in_a_trace_are_read_as_their_letters():
    assert (
        texts_of(saved("a.csv", table(lambda text, _: {"input": json.dumps({"q": f"下午 {text}"})})))[0]
        == f"下午 {TEXTS[0]}"
    )


def test_a_text_that_only_looks_like_structure_is_kept_as_written():
    texts = ["[deleted]", "[1]", '{"a": 1}', "{'broken", '"Quoted" at first', *TEXTS]
    assert texts_of(pd.DataFrame({"text": texts})) == texts


REFUSED = {
    "ids.jsonl": (lines(lambda _, id_: {"id": id_, "at": "2024-01-05 10:00", "kind": "click"}), "look like ids"),
    "ids.txt": ("\n".join(IDS), "look like ids"),
    "links.csv": (table(lambda _, id_: {"link": f"https://a.example/{id_}", "n": 4}), "look like ids"),
    "token ids.jsonl": (lines(lambda _, id_: {"id": id_, "input_ids": [101, 7, 102]}), "look like ids"),
    "page.xls": (FRAME.to_html(), "is HTML"),
    "feed.xml": (FRAME.to_xml(parser="etree"), "is XML"),
    "bare.txt": (FRAME.to_xml(parser="etree", xml_declaration=False), "is XML"),
    "table.md": (FRAME.to_markdown(), "is a Markdown table"),
    "psql.txt": (FRAME.to_markdown(tablefmt="psql"), "drawn in text"),
    "dump.sql": ("-- a dump\nINSERT INTO remarks VALUES ('Late again');\n", "dump of SQL"),
    "rows.yaml": ("rows:\n- text: Late again\n  label: neg\n", "is YAML"),
    "ner.txt": ("The DT O\ntram NN B-MISC\nwas VB O\nlate JJ O\n\n", "is CoNLL"),
    "letter.docx": (zipped(**{"[Content_Types].xml": "<a/>"}), "an office document"),
    "bomb.txt.gz": (gzip.compress(b"a\n" * 20_000_000), r"line 17,301,505: it expands to over 200 times"),
    "cell.csv": ('text,n\nLate,1\n"' + "a " * 12_000_000 + '",2\n', "line 3: it is over 10,000,000 characters long"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_understood_is_refused_by_name(name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        texts_of(saved(name, content))


def test_markup_inside_a_cell_is_text():
    texts = [FRAME[:2].to_markdown(), "1\n00:01 --> 00:02\nHello", *TEXTS]
    assert texts_of(saved("a.csv", pd.DataFrame({"text": texts}).to_csv())) == texts


def test_what_is_no_language_is_read_when_it_is_asked_for():
    assert texts_of(saved("ids.txt", REFUSED["ids.txt"][0]), "text") == IDS


SPLITS = {"train.csv": CSV, "test.csv": CSV, "test.jsonl": EXPORTS["chat.jsonl"], "labels.txt": "pos\nneg"}
SEVERAL = {
    "splits.zip": zipped(**SPLITS),
    "sentiment.zip": zipped(
        **{"training.1600000.processed.noemoticon.csv": CSV, "testdata.manual.2009.06.14.csv": CSV}
    ),
    "formats.zip": zipped(**{"a.csv": CSV, "a.jsonl": EXPORTS["chat.jsonl"]}),
    "splits.json": json.dumps({"data": {"train": RECORDS, "test": RECORDS[:3]}}),
    "splits in a.zip": zipped(**{"all.json": json.dumps({"train": RECORDS, "test": RECORDS})}),
}


@pytest.mark.parametrize("name", [*SEVERAL, "folder", "saved"])
def test_several_splits_are_listed_and_the_name_that_is_suggested_works(name):
    if name == "saved":
        datasets.DatasetDict(dict.fromkeys(["train", "test"], datasets.Dataset.from_pandas(FRAME))).save_to_disk(name)
    for file, content in {f"folder/{file}": content for file, content in SPLITS.items()}.items():
        saved(file, content)
    with pytest.raises(InputError, match="as in") as refusal:
        texts_of(saved(name, SEVERAL[name]) if name in SEVERAL else name)
    assert texts_of(re.search("as in '(.*)'", str(refusal.value))[1]) == TEXTS


def test_every_column_that_is_suggested_works():
    saved("a.jsonl", lines(lambda text, id_: {"id": id_, "pair": {"first": text, "second": text}}))
    with pytest.raises(InputError, match="give --text-column") as refusal:
        texts_of("a.jsonl")
    assert [texts_of("a.jsonl", name) for name in re.findall("'(.*?)'", str(refusal.value))] == [TEXTS] * 2


def test_a_sheet_or_a_list_can_be_named_and_a_wrong_name_is_refused():
    with pd.ExcelWriter("book.xlsx") as book:
        FRAME.to_excel(book, sheet_name="March")
        FRAME[:5].to_excel(book, sheet_name="April")
    saved("pages.jsonl", "\n".join(json.dumps({"items": RECORDS[start : start + 50]}) for start in (0, 50)))
    assert ("'March'" in notes_of("book.xlsx"), "after a colon" in notes_of("pages.jsonl")) == (True, True)
    assert (texts_of("book.xlsx:April"), texts_of("pages.jsonl:items")) == (TEXTS[:5], TEXTS)
    for source in ("book.xlsx:May", saved("a.csv", CSV) + ":train", saved("a.zip", SEVERAL["splits.zip"]) + ":dev"):
        with pytest.raises(InputError, match=r"has no (sheet|part)"):
            texts_of(source)


def test_a_folder_of_documents_has_a_row_for_each_and_its_subfolders_as_labels():
    documents = {f"{label}/{at:03}.txt": f"{TEXTS[at]}\n\nRegards,\nAnn" for at, label in enumerate(sorted(LABELS))}
    for name, text in documents.items():
        saved(f"reviews/{name}", text + "\n")
    for source in ("reviews", saved("reviews.zip", zipped(**documents))):
        rows = read(source, "reference", ReadOptions(required=["label"]))
        assert (rows.texts(), rows.columns["label"].tolist()) == (list(documents.values()), sorted(LABELS))
    assert "--label-column label" in notes_of("reviews")
    for number in range(10):
        saved(f"shards/part-{number}.txt", "\n".join(TEXTS[10 * number : 10 * number + 10]))
    assert texts_of("shards") == TEXTS


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1250", ["Zamówienie przyszło spóźnione, a pudełko było zniszczone", "Świetna obsługa, dziękuję"]),
        ("cp1254", ["Siparişim çok geç geldi, kutu ezilmişti", "Hesabıma giriş yapamıyorum"]),  # noqa: RUF001
        ("shift_jis", ["配達が遅れました。"]),
    ],
)
def test_an_encoding_is_guessed_and_named_or_is_given(encoding, texts):
    saved("a.csv", pd.DataFrame({"text": texts * 50}).to_csv().encode(encoding))
    assert texts_of("a.csv") == texts_of("a.csv", encoding=encoding) == texts * 50
    assert re.search(r"read as \S+\. If that is wrong, give --encoding", notes_of("a.csv"))
    assert texts_of("a.csv", encoding="latin-1")[0] == texts[0].encode(encoding).decode("latin-1")
    with pytest.raises(InputError, match="not in that encoding"):
        texts_of("a.csv", encoding="ascii")
    with pytest.raises(InputError, match="no encoding 'polish'"):
        check("a.csv", "a.csv", encoding="polish")


@pytest.mark.parametrize("name", ["table.txt", "chat.jsonl", "chat.parquet", "a.csv.xz", "one.zip", "a.xls"])
def test_a_pipe_and_standard_input_are_read(name, monkeypatch):
    content = Path(saved(name, EXPORTS[name])).read_bytes()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    assert texts_of("pipe") == texts_of("-") == TEXTS


def test_any_frame_is_read_and_its_media_are_not_decoded():
    clips = [{"bytes": b"not sound", "path": f"{id_}.wav"} for id_ in IDS]
    features = datasets.Features(said=datasets.Value("string"), audio=datasets.Audio(), image=datasets.Image())
    media = datasets.Dataset(
        pa.table({"said": TEXTS, "audio": clips, "image": clips}), datasets.DatasetInfo(features=features)
    )
    frame = pl.DataFrame({"id": IDS, "messages": list(map(turns, TEXTS))})
    for source in (
        frame,
        frame.lazy(),
        pl.Series(TEXTS),
        pa.table(FRAME),
        pa.array(TEXTS),
        media,
        media.to_iterable_dataset(),
    ):
        assert texts_of(source) == TEXTS
