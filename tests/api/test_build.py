import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import groundlink as gl
from groundlink.media import images
from tests.collection import draw_photo, write_manifest
from tests.samples import write_photo
from tests.toy import ENCODERS


def column(store, query):
    return store.sql(query)[0].to_pylist()


def test_a_second_build_does_nothing(built, manifest):
    before = column(built, "select max(snapshot) from snapshots")
    report = built.build(manifest, encoders=ENCODERS)
    assert (report.ingest.added, report.encode.encoded, report.bundle.added) == (0, 0, 0)
    assert (report.train.run, report.index.indexed) == (None, 0)
    assert column(built, "select max(snapshot) from snapshots") == before


def test_new_photos_are_encoded_once_and_found_without_training(built, tmp_path):
    for i in range(10):
        write_photo(tmp_path / f"new/{i}.jpg", pixels=draw_photo("hill-fire", 50 + i))
    shutil.copy(tmp_path / "new/0.jpg", tmp_path / "new/copy.jpg")
    report = built.build(tmp_path / "new", encoders=ENCODERS)
    assert (report.ingest.added, report.encode.encoded, report.train.run) == (11, 10, None)
    (result,) = built.search(id="hill-fire-s0", where="event is null", k=20).results
    assert sorted(len(hit.repeats or ()) for hit in result.hits) == [0] * 9 + [1]
    assert not result.abstained


def test_growth_by_half_trains_again(built, tmp_path):
    rows = [
        {"path": write_photo(tmp_path / f"{i}.jpg", i), "event": "hill-fire", "split": "train"}
        for i in range(18)
    ]
    assert built.build(
        write_manifest(tmp_path / "m.csv", rows[:17]), encoders=ENCODERS
    ).train.skipped
    assert built.build(write_manifest(tmp_path / "m.csv", rows), encoders=ENCODERS).train.run


def test_a_bad_file_is_reported_and_the_rest_go_on(tmp_path):
    (tmp_path / "bad.jpg").write_bytes(write_photo(tmp_path / "good.jpg").read_bytes()[:300])
    store = gl.open(tmp_path / "store")
    report = store.build(tmp_path / "good.jpg", tmp_path / "bad.jpg", encoders=ENCODERS)
    assert [failure.source for failure in report.failed] == column(
        store, "select source from errors"
    )
    assert "bad.jpg" in report.failed[0].source
    assert report.encode.encoded == 1
    assert "nothing to train on" in report.train.skipped


def test_a_changed_file_gets_new_features(tmp_path):
    store = gl.open(tmp_path / "store")
    vectors = []
    for seed in (1, 2):
        store.build(write_photo(tmp_path / "a.jpg", seed), encoders=ENCODERS)
        (vector,) = store.features("photo")["vector"].to_pylist()
        vectors.append(vector)
    assert not np.allclose(*vectors)


def test_a_linked_file_that_changed_is_never_encoded_under_its_old_hash(tmp_path):
    store = gl.open(tmp_path / "store")
    store.ingest(write_photo(tmp_path / "a.jpg", 1), link=True)
    os.utime(write_photo(tmp_path / "a.jpg", 2), (0, 0))
    report = store.encode(encoders=ENCODERS)
    assert report.encoded == 0
    assert "moved or changed" in report.failed[0].reason
    assert store.build(tmp_path / "a.jpg", link=True, encoders=ENCODERS).encode.encoded == 1
    assert column(store, "select source from errors") == []


def test_provenance_has_one_row_for_each_member(built):
    assert len(built.sql("from provenance")) == len(built.sql("from bundle_members")) > 100
    row = built.sql("from provenance where bundle = 'hill-fire-p1' and modality = 'photo'")
    assert row.select(["event", "source", "licence", "encoder", "severity"]).to_pylist() == [
        {
            "event": "hill-fire",
            "source": "generated",
            "licence": "CC0-1.0",
            "encoder": "toy-image",
            "severity": "1",
        }
    ]
    assert "the recording has no sound" in column(built, "select no_audio from bundles")


def test_exported_scenes_keep_pre_and_post_apart(built, tmp_path):
    assert built.export("features", tmp_path / "f.parquet", modality="satellite").rows == 24
    row = pq.read_table(tmp_path / "f.parquet").to_pylist()[0]
    stored = built.sql(f"select vector from features where id = '{row['id']}' order by role")
    assert [row["vector"], row["pre_vector"]] == stored["vector"].to_pylist()
    assert row["vector"] != row["pre_vector"]
    with pytest.raises(gl.UsageError, match="precision int8"):
        built.features("photo", precision="int8")


def test_a_decoders_surprise_stops_neither_encoding_nor_splitting(built, tmp_path, monkeypatch):
    paths = [write_photo(tmp_path / f"new-{seed}.jpg", seed) for seed in (1, 2)]
    built.ingest(*paths, event="hill-fire")
    read_image = images.read_image

    def surprising(path, *arguments):
        if path.read_bytes() == paths[0].read_bytes():
            raise IndexError("tile 7")
        return read_image(path, *arguments)

    monkeypatch.setattr(images, "read_image", surprising)
    encoded, bundled = built.encode(encoders=ENCODERS), built.bundle()
    assert (encoded.encoded, bundled.split) == (1, 2)
    assert [failure.source for failure in encoded.failed + bundled.failed] == [str(paths[0])] * 2
