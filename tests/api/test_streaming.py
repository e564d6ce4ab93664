"""Features that outgrow memory give the results of resident ones."""

import errno
import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import groundlink as gl
from groundlink.core.feature_rows import DiskMatrix
from groundlink.core.records import MODALITIES
from groundlink.encoders.cache import choose_spaces
from groundlink.fusion import inputs
from groundlink.store import feature_rows
from groundlink.store.vectors import read_features


def outgrow_memory(monkeypatch):
    for module in (feature_rows, inputs):
        monkeypatch.setattr(module, "_RESIDENT_BYTES", 0)


@pytest.mark.parametrize("on_disk", [False, True])
def test_feature_rows_read_as_plain_features_do(built, monkeypatch, on_disk):
    if on_disk:
        outgrow_memory(monkeypatch)
    at = built._snapshot()
    bundles, spaces = at.query("from bundles"), choose_spaces(at)
    rows = feature_rows.read_feature_rows(at, bundles, spaces, MODALITIES)
    assert isinstance(rows.distinct["photo"], DiskMatrix) == on_disk
    assert rows.distinct["audio"].shape[0] < rows.present["audio"].sum()
    plain = read_features(at, bundles, spaces)
    np.testing.assert_equal(vars(rows.read()), vars(plain))
    narrowed = rows.take([9, 2, 9]).only(["photo"]).read()
    np.testing.assert_equal(vars(narrowed), vars(plain.take([9, 2, 9]).only(["photo"])))
    assert len(feature_rows.read_feature_rows(at, bundles[:0], spaces, MODALITIES).read()) == 0


@pytest.mark.parametrize(("task", "method"), [("type", "4t-mct"), ("severity", "concat")])
def test_a_streamed_run_is_the_resident_one(built, monkeypatch, task, method):
    def outcome():
        config = {"width": 8, "epochs": 2}
        run = built.train(task, method=method, setting="siavt", config=config, seed=4).run
        stored = built.sql(f"select weights, settings, validation from runs where id = '{run}'")
        scores = [row | {"run": None} for row in built.evaluate(task).rows]
        return stored, built.predict(task).predictions, scores

    resident = outcome()
    outgrow_memory(monkeypatch)
    assert outcome() == resident


def test_batches_from_disk_are_the_same_in_any_process_and_leave_no_file(built, monkeypatch):
    (resident,), folder = built.dataset("train").loader(1000), built._store().folder
    files = folder.files_under("")
    outgrow_memory(monkeypatch)
    dataset = built.dataset("train")
    assert folder.files_under("") == files
    ids = resident.pop("id")
    spawned = DataLoader(dataset, 1000, num_workers=1, multiprocessing_context="spawn")
    for (batch,) in (dataset.loader(1000), spawned):
        assert batch.pop("id") == ids
        torch.testing.assert_close(batch, resident, atol=0, rtol=0)


def test_a_full_disk_is_named(built, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    outgrow_memory(monkeypatch)
    monkeypatch.setattr(DiskMatrix, "__setitem__", full)
    with pytest.raises(gl.StoreError, match="No space left"):
        built.dataset("train")
