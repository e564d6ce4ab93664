import pytest

import groundlink as gl
from groundlink.api import tracing
from groundlink.api.files import plain


@pytest.mark.parametrize("member", ["scene", "photo", "segment"])
def test_narrowing_changes_no_trace(built, monkeypatch, member):
    id = built.sql(f"select min({member}) from bundle_parts")[0][0].as_py()
    whole = built.trace(id)
    monkeypatch.setattr(tracing, "_LARGE_STORE", 0)
    narrowed = built.trace(id)
    assert len(narrowed.bundles)
    assert len(narrowed.features)
    assert plain(narrowed) == plain(whole)


def test_a_model_label_is_traced_with_the_verdict_on_its_whole_lot(built, monkeypatch):
    monkeypatch.setattr(tracing, "_LARGE_STORE", 0)
    photos = built.sql(
        "select id as asset, sha256 from assets where kind = 'photo' and split = 'train'"
    ).to_pylist()
    proposal = {"task": "severity", "label": "2", "confidence": 0.9, "passed": True, "panel": "p"}
    with built._store().commit("test") as commit:
        commit.end("labels", commit.base.read("labels", ["asset"]))
        commit.put("proposals", [photo | proposal for photo in photos])
    built.audit_labels()
    sampled = built.sql("select asset from audit_items where sampled")[0].to_pylist()
    built.review([gl.Decision(asset, "severity", "2") for asset in sampled], reviewer="a")
    unsampled = next(photo["asset"] for photo in photos if photo["asset"] not in sampled)
    labels = built.trace(unsampled).labels.to_pylist()
    assert [
        row["status"]
        for row in labels
        if (row["asset"], row["route"]) == (unsampled, "model-labelled")
    ] == ["audit passed"]
