"""Logs, traces and annotation exports give one row for each request, its own turns, and the labels that stand."""

import base64
import json
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pytest
from made_up import sentences

from shift140 import InputError, audit, check
from shift140.inputs.labels import as_labels
from shift140.inputs.reading import ReadOptions, read
from shift140.render.wording import note_text

TEXTS, ANSWERS = sentences(12, 1), sentences(12, 2, lengths=(50, 60))
pytestmark = pytest.mark.usefixtures("here")


def rows_of(records, **wanted):
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return read("log.jsonl", "reference", ReadOptions(**wanted))


def warnings_of(rows):
    return " ".join(map(note_text, rows.notes))


@pytest.mark.parametrize(
    "part",
    [
        {"type": "tool_result", "tool_use_id": "t1", "content": "The balance is low"},
        {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "The balance is low"}]},
        {"toolResult": {"content": [{"text": "The balance is low"}]}},
    ],
)
def test_what_a_tool_returned_is_not_the_users(part):
    chats = [{"messages": [{"role": "user", "content": text}, {"role": "user", "content": [part]}]} for text in TEXTS]
    assert rows_of(chats, roles=["user"]).texts() == TEXTS
    assert rows_of(chats, roles=["tool"], text=["messages"]).texts() == ["The balance is low"] * 12


@pytest.mark.parametrize("name", ["chatgpt", "bing", "Bard"])
def test_an_assistant_may_go_by_its_name(name):
    chats = [
        {"conversations": [{"from": "human", "value": text}, {"from": "gpt" if at % 2 else name, "value": answer}]}
        for at, (text, answer) in enumerate(zip(TEXTS, ANSWERS, strict=True))
    ]
    assert rows_of(chats, roles=["assistant"]).texts() == ANSWERS


@pytest.mark.parametrize("inputs", [[""] * 12, ["", "", *TEXTS[:10]]])
def test_columns_of_sentences_are_all_read(inputs):
    frame = pd.DataFrame({"instruction": TEXTS[::-1], "input": inputs, "output": ANSWERS})
    rows = read(frame, "reference")
    assert rows.texts() == ["\n".join(filter(None, row)) for row in frame.to_numpy()]
    with pytest.raises(InputError, match=r"lacks 'instruction' .* give --text-column"):
        read(frame.drop(columns="instruction"), "current", ReadOptions(preferred=rows.source.text_columns))


def test_a_short_input_is_read_with_its_instruction_and_a_note_is_not():
    frame = pd.DataFrame({"instruction": TEXTS, "input": ["red", "blue sky", ""] * 4, "output": ANSWERS})
    rows = read(frame.assign(annotator_notes=TEXTS[::-1]), "reference")
    assert rows.source.text_columns == ("instruction", "input", "output")


def test_titles_are_not_taken_for_names():
    titles = [f"The {kind} {thing}" for kind in ("Long", "Last", "Quiet") for thing in ("Road", "Day", "Sea", "Hill")]
    assert read(pd.DataFrame({"title": titles, "genre": ["drama", "crime"] * 6}), "reference").texts() == titles


def test_short_cells_that_may_be_a_row_are_said_to_be_taken_for_a_header():
    Path("rows.json").write_text(json.dumps([["my name is Ann", "greeting"], *([text, "card"] for text in TEXTS)]))
    rows = read("rows.json", "reference")
    assert (rows.source.storable_columns, "first row was taken for a header" in warnings_of(rows)) == ((), True)


def test_a_column_that_is_called_the_text_is_read_alone_and_the_others_are_named():
    rows = read(pd.DataFrame({"summary": TEXTS, "review_body": ANSWERS, "kind": "card was lost again"}), "reference")
    assert (rows.texts(), "were not read: 'summary'." in warnings_of(rows)) == (ANSWERS, True)


def test_a_sheet_from_an_api_has_a_header_and_may_be_ragged():
    values = [["text", "label"], *([text, "a"] for text in TEXTS[:-1]), TEXTS[-1:]]
    Path("sheet.json").write_text(json.dumps({"range": "Sheet1!A1:B13", "majorDimension": "ROWS", "values": values}))
    rows = read("sheet.json", "reference", ReadOptions(label="label"))
    assert (rows.texts(), as_labels(rows.columns["label"], "", 12).tolist()) == (TEXTS, ["a"] * 11 + [None])


@pytest.mark.parametrize("name", ["comment", "feedback"])
def test_names_beside_short_comments_are_not_the_text(name):
    people = [f"{first} {last}" for first in ("Maria", "John", "Wei") for last in ("Garcia", "Smith", "Chen", "Okafor")]
    frame = pd.DataFrame({"customer": people, name: ["ok", "bad", "fine"] * 4})
    assert read(frame, "reference").texts() == frame[name].tolist()
    with pytest.raises(InputError, match="one of 'customer', 'said'"):
        read(frame.rename(columns={name: "said"}), "reference")


def test_an_error_in_a_workbook_is_a_blank_row_and_is_named():
    book = openpyxl.Workbook()
    for cell in ["text", "#N/A", *TEXTS, "#REF!"]:
        book.active.append([cell])
    book.save("sheet.xlsx")
    rows = read("sheet.xlsx", "reference")
    assert (rows.texts(), "such as #N/A, were read as empty: 2" in warnings_of(rows)) == (["", *TEXTS, ""], True)


def test_a_first_row_that_may_be_a_header_is_said_to_be_taken_for_a_text():
    header = "Please tell us what you think of our service."
    pd.DataFrame({header: TEXTS}).to_csv("survey.csv", index=False)
    assert "first row was taken for a text" in warnings_of(read("survey.csv", "reference"))
    assert read("survey.csv", "reference", ReadOptions([header])).texts() == TEXTS
    pd.DataFrame({"text": TEXTS, "label": ["a", "b"] * 6}).to_csv("plain.csv", index=False, header=False)
    assert read("plain.csv", "reference").notes == ()


@pytest.mark.parametrize("roles", [[], ["user"]])
@pytest.mark.parametrize("wrapping", [lambda request: request, lambda request: {"custom_id": "r-1", "body": request}])
def test_a_request_may_hold_a_string_or_a_list_of_turns(roles, wrapping):
    def request(at, text):
        forms = [
            text,
            [{"role": "user", "content": text}],
            [{"role": "user", "content": [{"type": "input_text", "text": text}]}],
        ]
        answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWERS[at]}]}
        return wrapping({"model": "m-1", "input": forms[at % 3], "output": [answer]})

    assert rows_of([request(*each) for each in enumerate(TEXTS)], roles=roles).texts() == TEXTS


def span(text):
    picture = base64.b64encode(text.encode()[:30]).decode()
    parts = [{"type": "text", "content": text}, {"type": "blob", "mime_type": "image/png", "content": picture}]
    attributes = {
        "gen_ai.request.model": "m-1",
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": parts}]),
    }
    return {
        "name": "chat",
        "attributes": [{"key": key, "value": {"stringValue": each}} for key, each in attributes.items()],
    }


@pytest.mark.parametrize("size", [4, 12])
@pytest.mark.parametrize("roles", [[], ["user"]])
def test_each_span_of_a_batch_is_a_row_without_its_blobs(size, roles):
    batches = [
        {"resourceSpans": [{"scopeSpans": [{"spans": list(map(span, TEXTS[start : start + size]))}]}]}
        for start in range(0, 12, size)
    ]
    assert rows_of(batches, roles=roles).texts() == TEXTS


def test_a_span_that_calls_no_model_is_no_row():
    request = {"attributes": [{"key": "http.method", "value": {"stringValue": "POST"}}]}
    spans = [each | {"spanId": "a1"} for text in TEXTS for each in (request, span(text))]
    rows = rows_of([{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])
    assert (rows.texts(), "no call of a model were skipped: 12" in warnings_of(rows)) == (TEXTS, True)


def label_studio(label, status):
    return {"was_cancelled": status != "submitted", "result": [{"value": {"choices": [label]}}]}


EXPORTS = {
    "annotations": lambda given: {"annotations": [label_studio(*each) for each in given]},
    "responses": lambda given: {"responses": {"mood": [{"value": label, "status": status} for label, status in given]}},
    "mood": lambda given: {
        "mood.responses": [each[0] for each in given],
        "mood.responses.status": [each[1] for each in given],
    },
    "mood.responses": lambda given: EXPORTS["mood"](given),
    "votes": lambda given: {"votes": {"value": [each[0] for each in given], "status": [each[1] for each in given]}},
}


@pytest.mark.parametrize("column", EXPORTS)
def test_only_the_labels_that_stand_are_used(column):
    given = [[("a", "submitted")], [("b", "discarded")], [("b", "draft")], [("b", "discarded"), ("a", "submitted")]]
    records = [{"text": text} | EXPORTS[column](given[at % 4]) for at, text in enumerate(TEXTS)]
    rows = rows_of(records, label=column, required=[column])
    assert as_labels(rows.columns[column], column, 12).tolist() == ["a", None, None, "a"] * 3
    assert "marks 6 rows as rejected or withdrawn" in warnings_of(rows)


def test_a_datasets_transform_is_applied():
    plain = datasets.Dataset.from_dict({"raw": TEXTS, "label": [0, 1] * 6})
    rows = plain.cast_column("label", datasets.ClassLabel(names=["no", "yes"])).with_transform(
        lambda batch: {"text": [text.upper() for text in batch["raw"]], "label": batch["label"]}
    )
    found = read(rows, "reference", ReadOptions(label="label"))
    assert (found.texts(), found.columns["label"].tolist()) == ([text.upper() for text in TEXTS], ["no", "yes"] * 6)


def test_a_folder_for_each_split_may_hold_its_texts_and_its_labels(hashed, few_shuffles):
    for split, texts in {"train": TEXTS[:6], "train_5": TEXTS[6:8], "test": TEXTS[8:]}.items():
        Path("set", split).mkdir(parents=True)
        Path("set", split, "seq.in").write_text("\n".join(texts))
        Path("set", split, "label").write_text("a\nb\n" * (len(texts) // 2))
    parts = audit("set").to_dict()["parts"]
    assert [(part["name"], part["labelled"]) for part in parts] == [("train", 6), ("train_5", 2), ("test", 4)]
    data = check("set:train", "set/test").to_dict()
    assert (data["reference"]["rows"], data["current"]["rows"]) == (6, 4)


def test_a_header_after_a_nameless_index_is_no_title():
    pd.DataFrame({"said": TEXTS}).to_csv("indexed.csv")
    rows = read("indexed.csv", "reference")
    assert (rows.source.text_columns, rows.texts(), rows.notes) == (("said",), TEXTS, ())
