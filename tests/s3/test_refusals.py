import socket
import traceback
from pathlib import Path

import pytest
from botocore.credentials import InstanceMetadataProvider

import groundlink as gl
from groundlink.store.store import Store
from tests.s3.server import SECRET, refusal


def refused(work):
    with pytest.raises(gl.StoreError) as caught:
        work()
    error = caught.value
    assert SECRET not in "".join(traceback.format_exception(error.with_traceback(None)))
    return str(error)


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("gs://evidence/store", "gs: address"),
        (f"https://me:{SECRET}@example.invalid/store", "https: address"),
        (Path("s3://evidence/store"), "as a string"),
        (f"s3://me:{SECRET}@evidence/store", "not a store's address"),
        ("s3://evidence/../store", "not a store's address"),
        ("s3://absent/store", "no such bucket"),
        ("s3://evidence/absent", "no groundlink store"),
    ],
    ids=range(7),
)
def test_an_address_that_leads_to_no_store(server, address, said):
    assert said in refused(gl.open(address).newest_snapshot)


def test_a_prefix_that_holds_other_files(server):
    server.put(address := server.new_address(), "holiday.jpg", b"")
    assert "holds other files" in refused(lambda: Store(address, create=True))


def test_credentials_that_are_refused_at_once_or_later(server):
    store = Store(address := server.new_address(), create=True)
    with store.commit("test") as commit:
        commit.put("events", [{"event": "a"}])
    server.gate = lambda a, _: refusal("ExpiredToken", 400) if "/tables/" in a.path else None
    assert "table's file failed" in refused(lambda: store.snapshot().read("events"))
    server.gate = lambda *_: refusal("InvalidAccessKeyId")
    assert "refused the credentials" in refused(lambda: Store(address))


@pytest.mark.parametrize("disabled", [None, "false"])
def test_the_metadata_service_is_asked_only_on_request(server, monkeypatch, disabled):
    asked = []
    monkeypatch.setattr(InstanceMetadataProvider, "load", lambda _: asked.append(True))
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    if disabled:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", disabled)
    assert "no AWS credentials" in refused(lambda: Store(server.new_address()))
    assert bool(asked) == bool(disabled)


def test_lance_is_given_the_keys_of_a_profile(server, monkeypatch, tmp_path):
    file = tmp_path / "credentials"
    file.write_text(f"[field]\naws_access_key_id = field\naws_secret_access_key = {SECRET}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_PROFILE", "field")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with Store(server.new_address(), create=True).commit("test") as commit:
        commit.put("events", [{"event": "a"}])
    assert {asked.key for asked in server.asked if "/tables/" in asked.path} == {"field"}
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "ProfileNotFound" in refused(lambda: Store(server.new_address()))


def test_an_endpoint_that_does_not_answer(server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "no answer from" in refused(lambda: Store(server.new_address()))


@pytest.mark.parametrize("ignored", ["HTTP_IF_NONE_MATCH", "HTTP_IF_MATCH", None])
def test_a_server_without_conditional_writes(server, ignored):
    def gate(asked, request):
        if not ignored and "If-None-Match" in request.headers:
            return refusal("NotImplemented", 501)
        request.environ.pop(ignored, None)

    server.gate = gate
    assert "conditional writes" in refused(lambda: Store(server.new_address(), create=True))
