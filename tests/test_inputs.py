"""Every format gives the rows that were written, however it was saved, and damage is named."""

import gzip
import io
import json
import socket
import zipfile
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants

from shift140 import InputError
from shift140.inputs import reading, streams
from shift140.inputs.reading import ReadOptions
from shift140.render.wording import note_text

TEXTS = [
    "The café took £5, and kept the change ",
    '"Quick" they said; it was not',
    " Two lines of it,\nboth dull to read",
    "NA",
    "A tab\tin the middle of the line",
    "=1+1 is what the till said",
    "The tram was late again this morning",
    "I would not go back there, ever",
]
FRAME = pd.DataFrame({"id": range(8), "Remark": TEXTS, "stars": ["good", "bad"] * 4})
CSV = FRAME.to_csv(index=False, lineterminator="\r\n")


def read(folder, name, content, *columns):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    side = reading.read(folder / name, "reference", ReadOptions(columns))
    return SimpleNamespace(
        texts=side.texts(), notes=list(map(note_text, side.notes)), text_columns=list(side.source.text_columns)
    )


def as_xlsx(frame, **options):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream) as writer:
        frame.to_excel(writer, index=False, **options)
        for cell in (cell for row in writer.book.active for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    return stream.getvalue()


SAVED = {
    "plain.csv": CSV,
    "semicolons.csv": FRAME.to_csv(sep=";"),
    "excel hint.csv": "sep=;\n" + FRAME.to_csv(sep=";", index=False),
    "pipes.CSV": FRAME.to_csv(sep="|"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf-16.txt": FRAME.to_csv(sep="\t").encode("utf-16"),
    "utf-16 with no bom.csv": CSV.encode("utf-16-le"),
    "windows.csv": CSV.encode("cp1252"),
    "title.csv": "Survey of March\r\n\r\n" + CSV,
    "padded title.csv": "Survey of March,,\r\n,,\r\n" + CSV + ",,\r\n\r\n",
    "title with a comma.csv": "Export of remarks, March\n" + FRAME.rename(columns={"Remark": "Text"}).to_csv(),
    "series.csv": pd.Series(TEXTS).to_csv(),
    "series.json": pd.Series(TEXTS).to_json(),
    "lines.txt": FRAME.to_json(orient="records", lines=True),
    "table.txt": FRAME.rename(columns={"Remark": "text"}).to_csv(),
    "no header.csv": FRAME.to_csv(index=False, header=False),
    "one column.csv": FRAME["Remark"].to_csv(index=False),
    "one column, no header.csv": FRAME["Remark"].to_csv(index=False, header=False),
    "quoted.tsv": FRAME.to_csv(sep="\t", index=False),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True) + "\n",
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "array.jsonl": FRAME.to_json(orient="records", indent=2),
    "spaced.csv": "id, text\n" + "".join('1, "{}"\n'.format(text.replace('"', '""')) for text in TEXTS),
    "texts.json": json.dumps(TEXTS),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "nested.jsonl": "\n".join(json.dumps({"id": 1, "post": {"body": text}}) for text in TEXTS),
    **{f"{orient}.json": FRAME.to_json(orient=orient) for orient in ("records", "columns", "split", "index", "values")},
    "wrapped.json": json.dumps({"version": 2, "data": FRAME.to_dict("records")}),
    "plain.parquet": FRAME.to_parquet(),
    "packed.parquet.gz": gzip.compress(FRAME.to_parquet()),
    "plain.xlsx": as_xlsx(FRAME),
    "indented.xlsx": as_xlsx(FRAME, startrow=2, startcol=1),
    "no header.xlsx": as_xlsx(FRAME, header=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]).texts == TEXTS


def test_plain_text_has_one_document_a_line(tmp_path):
    assert read(tmp_path, "a.txt", 'one, "two\r\n\r\nthree\x85four \r\n').texts == ['one, "two', "", "three\x85four "]


def test_a_stray_quote_in_a_tsv_swallows_no_rows(tmp_path):
    texts = ['"Come home now', "It is late and cold", 'he said to me"', "and so I did"]
    assert read(tmp_path, "a.tsv", "".join(f"0\t{text}\n" for text in texts)).texts == texts


def test_another_script_is_not_read_as_western(tmp_path):
    texts = ["Автобус снова опоздал на двадцать минут", "Кофе был холодный, но официант очень вежливый"] * 5
    side = read(tmp_path, "a.txt", "\n".join(texts).encode("cp1251"))
    assert side.texts == texts
    assert "read as Windows-1251" in side.notes[0]


def test_a_file_of_mixed_encodings_is_read_in_one_that_is_named(tmp_path):
    content = "The café was shut\n".encode() + "The café took £5, and kept the change\n".encode("cp1252")
    side = read(tmp_path, "a.txt", content)
    assert side.texts == content.decode("cp1252").splitlines()
    assert "not valid UTF-8, and was read as Windows-1252" in side.notes[0]


def test_an_encoding_is_detected_however_late_it_shows(tmp_path):
    texts = ["The tram was late"] * 70_000 + ["Автобус снова опоздал на двадцать минут"] * 200
    assert read(tmp_path, "a.txt", "\n".join(texts).encode("cp1251")).texts == texts


def test_rows_that_a_stray_quote_joins_are_warned_of(tmp_path):
    side = read(tmp_path, "a.csv", 'id,text\n1,"I paid twice\n' + "2,all fine\n" * 9 + '3,a gap of 5"\n4,late again\n')
    assert "line 2: a stray quotation mark may have joined 11 rows" in side.notes[0]


def test_a_first_row_of_data_is_no_header(tmp_path):
    rows = [f"this is complaint number {number},late" for number in range(20)]
    assert len(read(tmp_path, "a.csv", "\n".join(["my card was stolen on the bus,fraud", *rows])).texts) == 21


def test_a_long_constant_column_is_not_the_text():
    frame = pd.DataFrame(
        {"agent": "Some Browser 5.0 (like any other browser, on a desk)", "query": [f"bus {n}" for n in range(99)]}
    )
    assert reading.read(frame, "reference").source.text_columns == ("query",)


def test_columns_are_found_in_any_case_and_joined(tmp_path):
    side = read(tmp_path, "a.csv", CSV, "STARS", "remark")
    assert (side.texts[3], side.text_columns) == ("bad\nNA", ["stars", "Remark"])
    assert read(tmp_path, "a.csv", SAVED["no header.csv"], "3").texts[:2] == ["good", "bad"]


def test_odd_cells_are_blank_or_text(tmp_path):
    lines = '{"text": "cut \\ud83d"}\n{"text": null}\n{"id": 3}\n{"text": " "}\n{"text": 42}\n{"text": NaN}'
    assert read(tmp_path, "a.jsonl", lines).texts == ["cut \ufffd", "", "", "", "42", ""]


def test_shards_and_saved_datasets(tmp_path):
    (tmp_path / "shards").mkdir()
    for number in range(2):
        FRAME[4 * number : 4 * number + 4].to_csv(tmp_path / "shards" / f"part-{number}.csv")
    (tmp_path / "shards" / "_SUCCESS").touch()
    dataset = datasets.Dataset.from_pandas(FRAME)
    dataset.save_to_disk(tmp_path / "saved")
    for source in (
        tmp_path / "shards",
        f"{tmp_path}/shards/*.csv",
        tmp_path / "saved",
        dataset,
        FRAME.set_axis(range(9, 1, -1)),
    ):
        assert reading.read(source, "reference").texts() == TEXTS

    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(tmp_path / "both")
    with pytest.raises(InputError, match="holds the splits test, train"):
        reading.read(tmp_path / "both", "reference")
    for name in ("training.csv", "val.csv"):
        FRAME.to_csv(tmp_path / "shards" / name)
    with pytest.raises(InputError, match="holds the splits train, val"):
        reading.read(tmp_path / "shards", "reference")


def test_an_unreachable_hub_is_an_input_error(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(InputError, match="Cannot fetch hf:us/remarks:test: the Hub cannot be reached"):
            reading.read("hf:us/remarks:test", "reference")


DAMAGED = {
    "ragged.csv": ("text,stars\nfine,1\nlate, cold,2\n", "ragged.csv, row 2: it has 3 fields"),
    "open quote.csv": ('text,stars\nfine,1\n"late,2\ncold,3\n', "line 3: unexpected end of data"),
    "two texts.csv": ("premise,claim\nthe bus is late,the tram is early\n", "--text-column one of 'premise', 'claim'"),
    "header only.csv": ("text,stars\n", "holds no text"),
    "empty.csv": ("", "holds no text"),
    "long.txt": ("x" * 10_000_001, "row 1: its text is over 10,000,000"),
    "cut.jsonl": ('{"text": "fine"}\n{"text": "la', "cut.jsonl, line 2"),
    "cut.json": ('[{"text": "fine"},\n{"text": ', "cut.json, line 2"),
    "deep.json": ("[" * 100_000, "nested over 100"),
    "splits.json": ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', r"several lists \(train, test\)"),
    "chat.jsonl": ('{"text": "a b"}\n{"text": [1, 2]}', "row 2: its text is bytes or a list of numbers"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-20], "Cannot read .*cut.csv.gz"),
    "cut.parquet": (FRAME.to_parquet()[:-20], "Cannot read .*cut.parquet"),
    "cut.xlsx": (SAVED["plain.xlsx"][:-200], "Cannot read .*cut.xlsx"),
    "frame.pkl": (b"\x80\x04\x95", "format that is not read"),
    "noise.csv": (np.random.default_rng(0).bytes(4000), "not text"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_named_in_one_line(tmp_path, name):
    content, message = DAMAGED[name]
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, name, content)
    assert "\n" not in str(refusal.value)


def test_an_archive_may_not_expand_without_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_FREE_EXPANSION", 1000)
    book = io.BytesIO()
    with zipfile.ZipFile(book, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", b" " * 2_000_000)
    for name, content in {"a.txt.gz": gzip.compress(b" " * 2_000_000), "a.xlsx": book.getvalue()}.items():
        with pytest.raises(InputError, match="expands to over 200 times"):
            read(tmp_path, name, content)
