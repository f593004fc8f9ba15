"""A large file gives the same rows, warnings and errors whether its stretches are read by columns or row by row."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up import sentences

from shift140 import InputError
from shift140.inputs import reading
from shift140.inputs.reading import ReadOptions, read

pytestmark = pytest.mark.usefixtures("here")
TEXTS = sentences(3000, 1)
TEXTS[1500:1508] = ["", " \u00a0", '@ann "said", twice', "[1, 2]", "two\nlines", "naïve 😀", "NA", " padded "]
FRAME = pd.DataFrame({"id": range(3000), "text": TEXTS, "label": ["good", "bad", ""] * 1000})


@pytest.fixture
def both_ways(monkeypatch):
    monkeypatch.setattr("shift140.inputs.columns.STRETCH", 20_000)
    tables, add_table = [], reading._add_table
    monkeypatch.setattr(reading, "_add_table", lambda *given: (tables.append(given), add_table(*given)))

    def outcome(source):
        try:
            rows = read(source, "data", ReadOptions(label="label", required=["id"]))
        except InputError as error:
            return str(error)
        columns = {name: cells.tolist() for name, cells in rows.columns.items()}
        return rows.texts(), rows.is_filled.tolist(), columns, [vars(note) for note in rows.notes], rows.source

    def compare(source):
        by_columns = outcome(source)
        assert tables
        monkeypatch.setattr(reading._PartFields, "columns", lambda _: None)
        assert by_columns == outcome(source)
        return by_columns

    return compare


WRITERS = {
    "a.csv": lambda name: FRAME.to_csv(name, index=False),
    "windows.csv": lambda name: FRAME.to_csv(name, index=False, sep=";", lineterminator="\r\n", encoding="utf-16"),
    "a.tsv.gz": lambda name: FRAME.to_csv(name, index=False, sep="\t", quoting=1),
    "a.jsonl": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "a.parquet": lambda name: FRAME.astype({"label": "category"}).to_parquet(name),
    "a.feather": lambda name: FRAME.assign(label=[0, 1, None] * 1000).astype({"label": "Int8"}).to_feather(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format(both_ways, name):
    WRITERS[name](name)
    assert both_ways(name)[0] == [text if text.strip() else "" for text in TEXTS]


ODD_LINES = [
    ",,",
    "",
    "id,text,label",
    "\ufeffid,text,label",
    "1,2",
    "1,2,3,4",
    '1,"a" b,c',
    '1,"open,c',
    "Total,3000,",
]
STRAY = "\n".join(['1,"a,c', "2,b,c", "3,c,c", "4,d,c", '5,e",c'])


@pytest.mark.parametrize("line", [*ODD_LINES, STRAY])
@pytest.mark.parametrize("at", [2500, 3002])
def test_an_odd_line_of_csv(both_ways, line, at):
    lines = FRAME.to_csv(index=False).splitlines()
    Path("a.csv").write_text("\n".join([*lines[:at], line, *lines[at:], ""]))
    both_ways("a.csv")


@pytest.mark.parametrize(
    "line", ["", "7", "{", '{"text": 7}', '{"text": "\\ud800 a", "id": 1}', '{"label": ["a", "b"]}']
)
def test_an_odd_line_of_json(both_ways, line):
    lines = list(map(json.dumps, FRAME.to_dict("records")))
    Path("a.jsonl").write_text("\n".join([*lines[:2500], line, *lines[2500:], ""]))
    both_ways("a.jsonl")


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float16()), pa.list_(pa.float32(), 4), pa.list_(pa.int16())]
)
def test_vectors_of_each_type_keep_their_rows(kind):
    vectors = (np.arange(12_000) % 1999).reshape(-1, 4)
    cells = pa.array(list(vectors.astype(kind.value_type.to_pandas_dtype())), kind)
    pq.write_table(pa.table({"text": sentences(3000, 1), "embedding": cells}), "a.parquet", row_group_size=700)
    rows = read("a.parquet", "data", ReadOptions(vector="embedding"))
    assert np.array_equal(list(rows.stored_vectors.rows), vectors)


@pytest.mark.parametrize(("odd", "cause"), [([1.0], "1 numbers, not 2"), ([1.0, np.inf], "NaN or infinity")])
def test_a_late_bad_vector_is_named_by_its_row(odd, cause):
    vectors = [[1.0, 2.0]] * 2500 + [odd] + [[1.0, 2.0]] * 499
    pd.DataFrame({"text": sentences(3000, 1), "embedding": vectors}).to_parquet("a.parquet")
    with pytest.raises(InputError, match=f"2,501.*{cause}"):
        read("a.parquet", "data", ReadOptions(vector="embedding"))
