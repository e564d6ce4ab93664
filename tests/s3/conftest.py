import os

import pytest

import groundlink as gl
from groundlink.store.store import Store
from tests.s3.server import Server


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    """No client here can find real credentials, or a way off this machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        nowhere = str(tmp_path_factory.mktemp("aws") / "absent")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, nowhere)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        yield Server()  # It outlasts the tests, as open stores give up their holds at exit.


@pytest.fixture
def become(running, monkeypatch, tmp_path):
    """Go on as another machine, which has its own access key and its own cache."""

    def become(machine):
        for name, value in running.environment(machine).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("GROUNDLINK_CACHE", str(tmp_path / "caches" / machine))

    become("first")
    yield become
    running.reset()


@pytest.fixture
def server(running, become):
    return running


@pytest.fixture
def on(become):
    """The store as a machine has it open."""

    def on(machine, address, create=False):
        become(machine)
        return Store(address, create=create)

    return on


@pytest.fixture
def opened_on(become):
    def opened_on(machine, address):
        become(machine)
        store = gl.open(address)
        store.newest_snapshot()
        return store

    return opened_on
