"""A split on the Hub is fetched alone, and is found in the cache when the Hub is down."""

import datasets
import pandas as pd
import pytest
from hub_server import hub
from huggingface_hub import HfFileSystem, constants

from shift140 import InputError
from shift140.inputs.reading import read

TEXTS = {split: [f"The {split} tram was {at} minutes late" for at in range(12)] for split in ("train", "validation")}
FILES = {f"data/{split}-0.parquet": pd.DataFrame({"text": texts}).to_parquet() for split, texts in TEXTS.items()}


@pytest.fixture
def serving(tmp_path, monkeypatch):
    """Points the clients at an address, with caches of their own."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    def serving(address):
        HfFileSystem.clear_instance_cache()
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)

    return serving


def texts_of(source):
    return read(source, "reference").texts()


def test_one_split_is_fetched_alone_and_read_again_with_the_hub_down(serving):
    with hub("us/trams", FILES) as (address, fetched):
        serving(address)
        assert texts_of("hf:us/trams:validation") == TEXTS["validation"]
        assert texts_of("hf:us/trams/default@main:validation[:3]") == TEXTS["validation"][:3]
    assert set(fetched) == {"data/validation-0.parquet"}
    assert texts_of("hf:us/trams:validation[2:]") == TEXTS["validation"][2:]
    with pytest.raises(InputError, match="Cannot fetch hf:us/trams:train: the Hub cannot be reached"):
        texts_of("hf:us/trams:train")


def test_a_dataset_that_another_program_loaded_is_read_with_the_hub_down(serving):
    with hub("us/trams", FILES) as (address, _):
        serving(address)
        datasets.load_dataset("us/trams")
        with pytest.raises(InputError, match="train"):
            texts_of("hf:us/trams:test")
    assert texts_of("hf:us/trams:train") == TEXTS["train"]
