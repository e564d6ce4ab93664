"""A store in a bucket does what one in a folder does."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import groundlink as gl
from groundlink.app.server.application import create_app
from groundlink.app.server.guard import Access
from groundlink.store.s3 import copies
from tests.s3.server import SECRET, refusal
from tests.store.forensics import damaged_objects, traces
from tests.toy import ENCODERS

PHOTO, TEXT = "river-flood-p4", "Generated post 4: water in the streets."
ASSETS = "select id, sha256, event, split from assets order by id"


def hits(store):
    return [
        (hit.id, round(hit.score, 3)) for hit in store.search(id="hill-fire-s0").results[0].hits
    ]


def sha256_of(store, id_):
    return store.sql(f"select sha256 from assets where id = '{id_}'")[0][0].as_py()


@pytest.fixture(scope="module")
def address(running, built_path):
    """Tests must not change this store."""
    return running.copy_in(built_path)


def test_a_store_built_in_a_bucket_equals_a_folder_and_can_become_one(
    server, manifest, built, opened_on, tmp_path
):
    address = server.new_address()
    gl.open(address).build(manifest, encoders=ENCODERS)
    store = opened_on("second", address)
    server.reset()
    assert hits(store) == hits(built)
    assert any("/cache/indexes/" in a.path and a.method == "GET" for a in server.asked)
    assert not any(a.writes and "/cache/" in a.path for a in server.asked)
    assert store.sql(ASSETS) == built.sql(ASSETS)
    captured = "captured:2030-01-01"
    assert store.sql(ASSETS, snapshot=captured) == built.sql(ASSETS, snapshot=captured)

    report = store.compact()
    assert report.bytes_after < report.bytes_before
    folder = server.copy_out(address, tmp_path / "copied")
    assert not any(SECRET.encode() in p.read_bytes() for p in folder.rglob("*") if p.is_file())
    copied = gl.open(folder)
    copied.tag("home")
    assert hits(copied) == hits(built)
    assert damaged_objects(copied._snapshot()) == []


def test_a_copied_folder_is_served_and_exported_with_credentials_that_only_read(
    server, address, built, opened_on, tmp_path
):
    server.gate = lambda a, _: refusal("AccessDenied") if a.key == "guest" and a.writes else None
    store = opened_on("guest", address)
    assert hits(store) == hits(built)
    client = TestClient(
        create_app(store, Access.for_host("127.0.0.1", None), "test", None), "http://127.0.0.1"
    )
    answer = client.get("/api/media", params={"id": PHOTO})
    assert answer.content == built._snapshot().objects.path(sha256_of(built, PHOTO)).read_bytes()
    for side, name in ((store, "bucket"), (built, "folder")):
        side.export("labels", tmp_path / f"{name}.csv")
    assert (tmp_path / "bucket.csv").read_text() == (tmp_path / "folder.csv").read_text()


def test_an_ingest_knows_what_the_bucket_holds(server, address, manifest, built):
    report = gl.open(address).ingest(manifest, dry_run=True)
    assert report.unchanged == built.ingest(manifest, dry_run=True).unchanged > 0


def test_a_purge_reaches_the_bucket_and_every_cache(server, built, opened_on, tmp_path):
    address = server.copy_in(tmp_path / "store")
    sha256 = sha256_of(built, PHOTO)
    original = built._snapshot().objects.path(sha256)
    machines = [opened_on(name, address) for name in ("first", "second")]
    for store in machines:
        hits(store)
        store._snapshot().objects.path(sha256)
    roots = [store._store().folder.root for store in machines]
    indexes = set(roots[1].glob("cache/indexes/**/*.*"))
    assert indexes and all(traces(root, files=[original]) for root in roots)

    assert machines[0].withdraw(PHOTO, purge=True).purged
    assert traces(roots[0], [TEXT], [original]) == []
    assert traces(server.copy_out(address, tmp_path / "copied"), [TEXT], [original]) == []
    opened_on("second", address)
    assert traces(roots[1], [TEXT], [original]) == []
    assert not any(path.exists() for path in indexes)
    assert machines[1].sql(f"from assets where id = '{PHOTO}'").num_rows == 0


def test_the_cache_keeps_its_size_and_takes_no_wrong_bytes(server, on, monkeypatch):
    monkeypatch.setenv("GROUNDLINK_CACHE_GB", "2.5e-6")
    monkeypatch.setattr(copies, "IN_USE_SECONDS", 0)
    address = server.new_address()
    writer = on("first", address, create=True)
    contents = {writer.objects.put_bytes(c): c for c in (bytes([i]) * 1000 for i in range(6))}
    writer.folder.sync(writer.objects.unsynced)
    reader = on("second", address)
    for sha256, content in contents.items():
        sent = pickle.dumps(reader.objects.refer(sha256))
        assert SECRET.encode() not in sent
        assert Path(pickle.loads(sent)).read_bytes() == content
    assert len(list(reader.folder.root.glob("objects/*/*"))) == 2

    first = next(iter(contents))
    server.put(address, reader.objects.name(first), b"rotten")
    with pytest.raises(gl.EvidenceError, match="not the bytes"):
        reader.objects.path(first)
    assert not reader.objects.path("0" * 64).exists()


def test_the_command_takes_an_address_and_a_folder_needs_no_client(server, address, built_path):
    script = "from groundlink.app.cli import main; import atexit, sys\n"
    script += "atexit.register(lambda: print('botocore' in sys.modules)); main()"
    said = [
        subprocess.check_output(
            [sys.executable, "-c", script, "sql", os.fspath(store), ASSETS, "--json"], text=True
        ).splitlines()
        for store in (address, built_path)
    ]
    assert said[0][:-1] == said[1][:-1]
    assert [lines[-1] for lines in said] == ["True", "False"]
