"""Safe by default: each promise, tried against a server of the test's own."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace

import httpx2
import pytest

import groundlink as gl
from groundlink.api import catalogue
from groundlink.app.server import limits
from groundlink.app.server.guard import Access, page_policy
from tests.app.helpers import finished, ingest_rows
from tests.samples import write_photo

TOKEN = "a-token-for-the-tests"
ENDLESS = "(select count(*) from range(1000000000000)) > 0"


def test_serve_listens_on_loopback_and_takes_a_token(tmp_path):
    gl.open(tmp_path / "store").add_event("flood-1")
    command = [
        sys.executable,
        "-m",
        "groundlink",
        "serve",
        tmp_path / "store",
        "--port=0",
        "--json",
    ]
    environment = os.environ | {"GROUNDLINK_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:") and TOKEN not in url
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                assert client.get("/api/assets").status_code == 401
                client.headers["authorization"] = f"Bearer {TOKEN}"
                for route in ("assets", "triage", "events", "places", "facets", "runs", "errors"):
                    assert client.get(f"/api/{route}").status_code == 200, route
        finally:
            server.terminate()


def test_any_other_address_gets_a_token():
    for host in ("127.0.0.1", "localhost", "::1"):
        assert Access.for_host(host).token is None
    tokens = {Access.for_host(host).token for host in ("0.0.0.0", "::", "", "192.0.2.7", "box")}
    tokens.add(Access.for_host("127.0.0.1", names=["proxied.example"]).token)
    assert len(tokens) == 6 and min(map(len, tokens)) >= 32
    assert not Access.for_host("0.0.0.0").allows_host("stranger.example")
    with pytest.raises(gl.UsageError, match="too short"):
        Access.for_host("0.0.0.0", "1234")


def test_a_token_guards_every_route_and_leaves_the_address(serve, built):
    client = serve(built, token=TOKEN)
    spec = client.get("/openapi.json", headers={"authorization": f"Bearer {TOKEN}"}).json()
    routes = [(method, path) for path, methods in spec["paths"].items() for method in methods]
    for method, path in [*routes, ("get", "/"), ("get", "/static/js/app.js")]:
        for wrong in ({}, {"authorization": "Bearer"}, {"authorization": f"Bearer {TOKEN}x"}):
            assert client.request(method, path, headers=wrong).status_code == 401
    assert client.get("/", params={"token": "é"}).status_code == 401
    welcome = client.get("/search", params={"id": "x", "token": TOKEN})
    assert welcome.headers["location"] == "/search?id=x"
    assert {"HttpOnly", "SameSite=lax"} <= set(welcome.headers["set-cookie"].split("; "))
    assert client.get("/api/status").status_code == 200


def test_another_site_can_neither_read_nor_write(client, built):
    port, before = client.base_url.port, built.newest_snapshot()
    strangers = [
        {"host": f"stranger.example:{port}"},
        {"host": f"localhost.stranger.example:{port}"},
        {"host": f"stranger.example@127.0.0.1:{port}"},
        {"origin": "https://stranger.example"},
        {"origin": "null"},
        {"origin": f"http://127.0.0.1:{port + 1}"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"},
    ]
    decision = {"accept": [["hill-fire-p1", "town-quake"]]}
    for headers in strangers:
        assert client.get("/api/assets", headers=headers).status_code == 403, headers
        assert client.post("/api/triage", json=decision, headers=headers).status_code == 403
    assert built.newest_snapshot() == before
    assert client.get("/search", headers=strangers[-1]).status_code == 200  # A link to a page.
    own = client.post("/api/triage", json=decision, headers={"origin": str(client.base_url)})
    assert own.status_code == 200
    assert own.headers["cross-origin-resource-policy"] == "same-origin"
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]


def test_queries_have_time_and_size_limits(client, monkeypatch):
    usual = limits.SQL
    monkeypatch.setattr(limits, "SQL", replace(usual, seconds=0.2))
    monkeypatch.setattr(catalogue, "CONDITION_LIMITS", limits.SQL)

    def refusal(query):
        return client.post("/api/sql", json={"query": query}).json()["error"]

    assert "ran for over" in refusal(f"select {ENDLESS}")
    for route, query in {"search": {"id": "hill-fire-s1"}, "assets": {}, "triage": {}}.items():
        slow = client.get(f"/api/{route}", params=query | {"where": ENDLESS})
        assert "ran for over" in slow.json()["error"]
        long = client.get(f"/api/{route}", params=query | {"where": "x" * 20_001})
        assert long.status_code == 422
    monkeypatch.setattr(limits, "SQL", replace(usual, seconds=60, gigabytes=0.1))
    # DuckDB's own limit does not count a value that a function is making.
    assert "needs over 0.1 GB" in refusal("select len(range(150_000_000))")
    monkeypatch.setattr(limits, "SQL", replace(usual, seconds=60))
    assert "10,000 rows" in refusal("from range(10001)")
    assert "MiB" in refusal("select repeat(repeat('x', 4000), 10000)")
    assert "at most 20000" in refusal("select 1" + " " * 20_000)
    assert client.get("/api/search", params={"text": "x", "k": 501}).status_code == 422


@pytest.mark.parametrize("path", ["places?evnt=hill-fire", "assets?kind=photo&kind=video"])
def test_a_parameter_that_would_be_ignored_is_refused(client, path):
    assert client.get(f"/api/{path}").status_code == 422


def test_uploads_have_size_and_time_limits(client, monkeypatch, tmp_path):
    def status_of_unfinished(path, length):
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as line:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
            line.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode())
            return int(line.recv(64).split()[1])

    assert status_of_unfinished("/api/sql", limits.BODY_BYTES + 1) == 413
    assert status_of_unfinished("/api/search", limits.QUERY_UPLOAD_BYTES + 1) == 413
    assert status_of_unfinished("/api/ingest", limits.INGEST_UPLOAD_BYTES + 1) == 413
    photo = write_photo(tmp_path / "p.jpg").read_bytes()
    padded = photo + bytes(limits.BODY_BYTES)
    assert client.post("/api/preview", files={"post": padded}).status_code != 413
    monkeypatch.setattr(limits, "QUERY_PIXELS", 100)
    assert "too large" in client.post("/api/search", files={"post": photo}).json()["error"]
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.1)
    assert status_of_unfinished("/api/ingest", 1000) == 408


def test_no_request_names_a_file_or_an_address(client, built, tmp_path):
    private = write_photo(tmp_path / "private.jpg", seed=7)
    (tmp_path / "private.csv").write_text("secret\n1\n")
    for name in ("post", "photo", "queries"):
        assert client.get("/api/search", params={name: str(private)}).status_code == 422
    assert client.post("/api/search", data={"post": str(private)}).status_code == 422
    assert client.post("/api/ingest", data={"files": str(private)}).status_code == 422
    assert client.get("/api/media", params={"id": str(private)}).status_code == 404
    assert client.get("/static/..%2Fserver%2Fguard.py").status_code == 404
    reading = f"select count(*) from read_csv('{tmp_path / 'private.csv'}')"
    assert client.post("/api/sql", json={"query": reading}).status_code == 400
    assert client.get("/api/assets", params={"where": f"({reading}) > 0"}).status_code == 400

    with socket.create_server(("127.0.0.1", 0)) as decoy:
        url = f"http://127.0.0.1:{decoy.getsockname()[1]}/scene.tif"
        manifest = f"id,path\nstolen,{private}\nfetched,{url}\n"
        assets = {"visual": {"href": str(private)}, "data": {"href": url}}
        item = json.dumps({"stac_version": "1.0.0", "type": "Feature", "id": "x", "assets": assets})
        pointers = {
            "assets.csv": manifest,
            "assets.txt": manifest,
            "item.json": item,
            "item.md": item,
            "scene.tif": f"<VRTDataset><SourceFilename>{private}</SourceFilename></VRTDataset>",
            "clip.mp4": f"#EXTM3U\n#EXTINF:1,\n{url}\n",
        }
        files = [("files", (name, text.encode())) for name, text in pointers.items()]
        job = finished(client, client.post("/api/ingest", files=files))
        searched = client.post("/api/search", files={"post": files[4][1]})
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert searched.status_code == 400
    failed = {failure["source"] for failure in job["report"]["failed"]}
    assert failed == {"assets.csv", "item.json", "scene.tif", "clip.mp4"}
    added = built.sql("select distinct kind from assets where event is null")
    assert added.to_pylist() == [{"kind": "report"}]


def test_an_uploaded_name_chooses_no_path(client, built, tmp_path, monkeypatch):
    staging = tmp_path / "deep" / "temporary"
    staging.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(staging))
    names = ["../../../up.jpg", "..\\..\\..\\up.jpg", str(tmp_path / "abs.jpg"), "é" * 300 + ".jpg"]
    files = [
        ("files", (name, write_photo(tmp_path / "p.jpg", seed).read_bytes()))
        for seed, name in enumerate(names)
    ]
    assert finished(client, client.post("/api/ingest", files=files))["report"]["added"] == 4
    assert {path.name for path in tmp_path.iterdir()} == {"deep", "store", "p.jpg"}
    paths = built.sql("select distinct path from assets where event is null order by path")
    assert paths["path"].to_pylist() == [
        f"upload:{n}" for n in ("abs.jpg", "up.jpg", names[3][-255:])
    ]
    assert [p for p in (tmp_path / "deep").rglob("*.jpg") if staging not in p.parents] == []


def test_stored_files_are_never_served_as_pages(client, built, tmp_path):
    (tmp_path / "page.html").write_text("<script>alert(1)</script> Water is rising.")
    ingest_rows(built, tmp_path, {"id": "page", "path": "page.html", "kind": "report"})
    id = built.sql("select id from assets where kind = 'report'")["id"][0].as_py()
    headers = client.get("/api/media", params={"id": id}).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"].startswith("attachment")
    assert "html" not in headers["content-disposition"]
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("sandbox; default-src 'none'")


def test_only_named_tiles_may_come_from_another_host():
    assert "http" not in page_policy(None) and "unsafe" not in page_policy(None)
    assert "data: https://maps.example;" in page_policy("https://maps.example/{z}/{x}/{y}.png")
    with pytest.raises(gl.UsageError, match="no tile address"):
        page_policy("https://maps.example; script-src */{z}/{x}/{y}.png")
