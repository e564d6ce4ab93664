import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from groundlink.ingest import web
from groundlink.ingest.events import add_event, stated_facts
from groundlink.ingest.pipeline import ingest
from tests.ingest.helpers import counts, write, write_collection, write_item
from tests.samples import write_geotiff


@pytest.fixture
def server(drive, monkeypatch):
    """Serves `drive` on loopback. `asked` lists the paths requested."""
    monkeypatch.setenv("no_proxy", "*")

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            if self.path != "/moved.tif":
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", f"http://localhost:{self.server.server_port}/y.tif")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=drive)) as running:
        running.asked, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_a_downloaded_catalogue_uses_its_own_files_and_pairs_by_date(store, drive, sql, server):
    for seed, (name, time) in enumerate([("old", "2023-01-01"), ("new", "2024-03-14")]):
        write_geotiff(drive / "z" / f"{name}.tif", seed)
        home = f"{server.url}/z/{name}.json"
        write_item(drive / "z" / f"{name}.json", f"./{name}.tif", f"{time}T00:00:00Z", home)
    write_geotiff(drive / "z" / "pan.tif")
    write_collection(drive, "./z/old.json", "./z/new.json")
    assert counts(ingest(store, [drive])) == (2, 0, 0, 0)
    add_event(store, stated_facts("Kenya-Flooding", start="2024-03-01"))
    ingest(store, [drive])
    assert sql("select id, event, licence, parse_filename(pre_path) from assets") == [
        ("new", "Kenya-Flooding", "CC-BY-4.0", "old.tif")
    ]
    assert server.asked == []


def test_a_local_source_touches_the_network_only_when_asked(store, drive, tmp_path, server):
    write_geotiff(drive / "x.tif")
    item = write_item(tmp_path / "item.json", f"{server.url}/x.tif")
    manifest = write(tmp_path / "m.csv", "path", f"{server.url}/x.tif")
    failed = ingest(store, [item, manifest]).failed
    assert ["--download" in failure.reason for failure in failed] == [True, True]
    assert counts(ingest(store, [item], download=True, dry_run=True)) == (1, 0, 0, 0)
    assert server.asked == []
    assert counts(ingest(store, [item, manifest], download=True)) == (2, 0, 0, 0)
    assert len(store.snapshot().read("errors")) == 0


def test_a_catalogue_by_url(store, drive, sql, server):
    write_geotiff(drive / "a b.tif")
    write(drive / "bad.tif", "<html>")
    for name, href in [("good", "a b.tif"), ("bad", "bad.tif"), ("gone", "gone.tif")]:
        write_item(drive / f"{name}.json", href)
    write_collection(drive, "good.json", "bad.json", "gone.json")
    first = ingest(store, [f"{server.url}/collection.json"], link=True)
    assert {f.source for f in first.failed} == {f"{server.url}/{n}.tif" for n in ("bad", "gone")}
    assert sql("select path, linked, width from assets") == [(f"{server.url}/a b.tif", False, 64)]
    assert len(store.folder.files_under("objects")) == 1
    again = ingest(store, [f"{server.url}/collection.json"])
    assert (counts(again), again.snapshot) == ((0, 0, 1, 2), first.snapshot)
    assert store.folder.names("scratch") == []


def test_a_remote_catalogue_reaches_no_local_file_or_private_host(store, drive, tmp_path, server):
    private = write_geotiff(tmp_path / "private.tif")
    write_geotiff(drive / "x.tif")
    same_server_by_another_name = f"http://localhost:{server.server_port}/x.tif"
    hrefs = [private.as_uri(), str(private), same_server_by_another_name, "moved.tif"]
    items = [write_item(drive / f"{n}.json", href).name for n, href in enumerate(hrefs)]
    write_collection(drive, *items, write_item(tmp_path / "i.json", "private.tif").as_uri())
    assert counts(ingest(store, [f"{server.url}/collection.json"])) == (0, 0, 0, 5)
    assert {"/x.tif", "/y.tif"}.isdisjoint(server.asked)


def test_a_signed_address_leaves_its_key_out_of_the_store(store, drive, tmp_path, sql, server):
    write_geotiff(drive / "x.tif")
    names = [f"{server.url}/{name}.tif?v=1&X-Amz-Signature=SECRET" for name in ("x", "gone")]
    manifest = write(tmp_path / "m.csv", "path", *names)
    ingest(store, [manifest])
    assert counts(ingest(store, [manifest], download=True)) == (1, 0, 0, 1)
    assert counts(ingest(store, [manifest], download=True)) == (0, 0, 1, 1)
    assert "/x.tif?v=1&X-Amz-Signature=SECRET" in server.asked
    for table in ("assets", "errors", "files"):
        assert "SECRET" not in str(store.snapshot().history(table, None).to_pylist())


def test_an_old_items_collection_is_not_fetched(store, drive, server):
    item = write_item(drive / "a.json", write_geotiff(drive / "a b.tif").name.replace(" ", "%20"))
    old = {"stac_version": "0.8.1", "links": [{"rel": "collection", "href": server.url}]}
    write(item, json.dumps(json.loads(item.read_text()) | old))
    assert (counts(ingest(store, [item])), server.asked) == ((1, 0, 0, 0), [])


def test_each_item_of_a_search_stands_alone(store, drive, sql, server):
    write_geotiff(drive / "TCI.tif")
    hrefs = [write_geotiff(drive / "a.tif").name, 7, *(f"{server.url}/{n}/TCI.tif" for n in "bc")]
    items = [write_item(drive / f"{n}.json", href).read_text() for n, href in enumerate(hrefs)]
    page = f'{{"type": "FeatureCollection", "features": [{",".join(items)}]}}'
    failed = ingest(store, [write(drive / "page.json", page)]).failed
    assert sql("select id from assets") == [("0",)]
    assert "at assets.visual.href" in failed[0].reason
    assert ["another item's" in failure.reason for failure in failed[1:]] == [True, True]


def test_another_collections_id_overwrites_nothing(store, drive, sql):
    for seed, name in enumerate(("one", "other")):
        item = write_item(drive / name / "1.json", write_geotiff(drive / name / "a.tif", seed).name)
        write(item, json.dumps(json.loads(item.read_text()) | {"collection": name}))
        report = ingest(store, [item])
    assert "names other evidence" in report.failed[0].reason
    assert sql("select source from assets") == [("one",)]


def test_an_oversized_download_is_refused(store, drive, server, monkeypatch):
    write_geotiff(drive / "x.tif")
    monkeypatch.setattr(web, "MAX_FILE_BYTES", 100)
    assert "over the limit" in ingest(store, [f"{server.url}/x.tif"]).failed[0].reason
