import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from tests.labels.chat_server import serving
from tests.samples import write_photo

# An encoder for which each of these colours means just what its word does.
MEANINGS = {"destroyed": "red", "undamaged": "lime", "flood": "blue", "meme": "white"}
COLOURS = np.array([Image.new("RGB", (1, 1), c).getpixel((0, 0)) for c in MEANINGS.values()])


def _see(images):
    distances = [np.abs(COLOURS - image.getpixel((0, 0))).sum(axis=1) for image in images]
    return np.eye(5)[np.argmin(distances, axis=1)]


def _read(texts):
    texts = [text.replace("damage caused", "destroyed") for text in texts]
    return [[*(word in text for word in MEANINGS), 0.5] for text in texts]


for name in ("toy-sight", "toy-second-sight"):
    gl.register_encoder(gl.function_encoder(name, dim=5, images=_see, text=_read))


@pytest.fixture
def store(tmp_path):
    for word, colour in zip(MEANINGS, COLOURS, strict=True):
        write_photo(tmp_path / f"in/{word}.png", pixels=np.full((64, 64, 3), colour, np.uint8))
    store = gl.open(tmp_path / "store")
    store.ingest(tmp_path / "in", kind="photo")
    store.encode(["photo"], encoders={"photo": "toy-sight"})
    return store


def proposed(store, task):
    rows = store.sql(f"from proposals where task = '{task}'").to_pylist()
    return {row["asset"].partition("-")[0].removesuffix(".png"): row for row in rows}


def test_each_cached_encoder_teaches_and_junk_is_too_little_evidence(store):
    store.encode(["photo"], encoders={"photo": "toy-second-sight"})
    assert store.propose_labels().teachers == ["toy-second-sight", "toy-sight"]
    rows = proposed(store, "severity")
    assert [rows[word]["label"] for word in ("destroyed", "undamaged", "meme")] == ["2", "0", None]
    assert rows["destroyed"]["passed"] and len(json.loads(rows["destroyed"]["teachers"])) == 2
    assert store.propose_labels().changed == 0
    store.propose_labels("type", encoders=["toy-sight"])
    flood = proposed(store, "type")["flood"]
    assert flood["label"] == "flood"
    store.propose_labels("type", encoders=["toy-sight"], hazards=["flood", "fire"])
    assert flood["panel"] != proposed(store, "type")["flood"]["panel"]


def test_a_heap_of_unassigned_photos_is_led_to_its_review(store, tmp_path):
    def said(command, *arguments):
        return (
            CliRunner().invoke(app, ["label", command, str(tmp_path / "store"), *arguments]).output
        )

    sheet = tmp_path / "sheet.csv"
    assert "groundlink events assign" in said("propose")
    assert "no sheet was written" in said("export", "--task", "severity", "--out", str(sheet))
    assert not sheet.exists()
    store.add_event("storm")
    store.assign("storm", where="true")
    assert store.label_steps() == [
        "Severity: 4 model-labelled assets have no split. Run `groundlink bundle`."
    ]
    store.bundle()
    assert "groundlink label export --task severity" in store.label_steps()[0]


def test_descriptions_of_the_levels_weigh_in_doubts_of_severity(store):
    ids = {id_.partition("-")[0]: id_ for id_ in store.sql("select id from assets")[0].to_pylist()}
    labels = {"destroyed": "0", "undamaged": "0", "flood": "2", "meme": "2"}
    store.review([gl.Decision(ids[word], "severity", label) for word, label in labels.items()])
    score = {row["asset"]: row["score"] for row in store.doubts("severity").doubts.to_pylist()}
    assert score[ids["destroyed"]] > 0.9 > 0.1 > score[ids["undamaged"]]


def test_a_photo_without_vectors_gets_no_made_up_label(store, tmp_path):
    store.ingest(write_photo(tmp_path / "late.jpg"))
    report = store.propose_labels()
    assert report.proposed == 4 and "groundlink encode" in report.failed[0].reason


def test_served_proposals_are_replaced_only_on_request(store):
    with serving() as server:
        store.propose_labels(teachers=server.teachers("a"))
    assert store.propose_labels(all=True).proposed == 0
    assert store.propose_labels(replace=True).changed == 4


def test_encoders_that_read_no_words_are_refused(built):
    with pytest.raises(gl.UsageError, match="clip-b32"):
        built.propose_labels()
