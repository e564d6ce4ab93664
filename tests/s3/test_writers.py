import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from groundlink import StoreError
from groundlink.store.head import head_name
from groundlink.store.s3 import beacons
from groundlink.store.store import Store
from groundlink.store.tables import manifests
from groundlink.store.upkeep import scrub, tidy
from tests.s3.server import refusal

STRIDE = 7  # To be quick, a writer is stalled at only some of its requests.


def put(store, **hazards):
    with store.commit("test") as commit:
        commit.put("events", [{"event": e, "hazard": h} for e, h in hazards.items()])


def hazards(store):
    rows = store.snapshot().read("events", ["event", "hazard"]).to_pylist()
    assert len(rows) == len({row["event"] for row in rows})
    return {row["event"]: row["hazard"] for row in rows}


def tidied(store):
    with store.folder.lock():
        return tidy(store.snapshot())


def record(store, sha256):
    with store.commit("test") as commit:
        commit.require_objects([sha256])
        commit.put("runs", [{"id": sha256[:8], "weights": sha256}])


class Stall:
    """Holds up a machine's requests, from the first that `at` picks, as a dead network would."""

    def __init__(self, server, machine, at, work):
        self._machine, self._at = machine, at
        self._reached, self._over = threading.Event(), threading.Event()
        self.is_stalled = False
        server.gate = self._gate
        self._work = ThreadPoolExecutor(1).submit(work)
        self._work.add_done_callback(lambda _: self._reached.set())
        self._reached.wait()

    def _gate(self, asked, request):
        if asked.key == self._machine and (self.is_stalled or self._at(asked)):
            self.is_stalled = True
            self._reached.set()
            self._over.wait(60)

    def wake(self):
        """Whether the work then ended well."""
        self._over.set()
        error = self._work.exception()
        assert error is None or isinstance(error, StoreError), error
        return error is None


def nth_write(n):
    count = itertools.count()
    return lambda asked: asked.writes and "/holds/" not in asked.path and next(count) == n


@pytest.fixture
def address(server, on):
    address = server.new_address()
    put(on("first", address, create=True), a="flood")
    return address


def test_two_writers_take_turns(address, on):
    stores = [on("one", address), on("two", address)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: put(stores[i % 2], **{f"e{i}": "flood"}), range(6)))
    assert set(hazards(stores[0])) == {"a", *(f"e{i}" for i in range(6))}
    assert stores[1].snapshot().number == 7


def test_a_lease_lasts_while_its_holder_lives_and_no_longer(address, on, become):
    script = (
        "import sys; from groundlink.store.s3 import lease; lease.SECONDS = 2\n"
        "from groundlink.store.store import Store\n"
        "with Store(sys.argv[1]).commit('test') as commit:\n"
        "    commit.put('events', [{'event': 'half', 'hazard': 'flood'}])\n"
        "    print('writing', flush=True); input()"
    )
    become("killed")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, address], **pipes) as child:
        assert child.stdout.readline()
        store = on("second", address)
        waiting = ThreadPoolExecutor(1).submit(put, store, b="flood")
        time.sleep(3)
        has_waited = not waiting.done()
        child.kill()
    waiting.result()
    assert has_waited
    assert hazards(store) == {"a": "flood", "b": "flood"}


@pytest.mark.parametrize(("wakes", "first"), [("during", 4), ("after", 2)])
def test_a_writer_that_stalls_spoils_nothing(server, address, on, wakes, first):
    slow, quick, expected = on("slow", address), on("quick", address), {"a": "flood"}
    put(slow, a="flood")
    server.impatient.add("quick")
    for n in itertools.count(first, STRIDE):
        change = {"a": f"slow {n}", f"slow {n}": "flood"}
        stall = Stall(server, "slow", nth_write(n), lambda c=change: put(slow, **c))
        was_published = change.items() <= hazards(quick).items()
        try:
            with quick.commit("test") as commit:
                commit.put("events", [{"event": f"quick {n}", "hazard": "flood"}])
                if wakes == "during":
                    stall.wake()
                commit.put("events", [{"event": "b", "hazard": str(n)}])
        except StoreError:
            put(quick, **{f"quick {n}": "flood", "b": str(n)})
        tidied(quick)
        assert stall.wake() == was_published
        expected |= {f"quick {n}": "flood", "b": str(n)} | (change if was_published else {})
        assert hazards(quick) == expected
        if was_published:
            break
    assert n > 8


def test_what_a_failed_commit_left_is_tidied_away_and_stays_out(server, address, on, tmp_path):
    store = on("first", address)
    with pytest.raises(ZeroDivisionError), store.commit("test") as commit:
        commit.put("events", [{"event": "half", "hazard": "flood"}])
        commit.put("runs", [{"id": "half"}])
        _ = 1 / 0
    tidied(store)
    assert len([name for name in server.names(address) if "/data/" in name]) == 2
    for each in (Store(server.copy_out(address, tmp_path / "copied")), store):
        record(each, sha256 := each.objects.put_bytes(b"weights"))
        put(each, b="flood")
        assert hazards(each) == {"a": "flood", "b": "flood"}
        assert each.snapshot().read("runs")["weights"].to_pylist() == [sha256]


def test_a_stalled_head_never_lands_even_when_later_ones_are_gone(server, address, on):
    slow, quick = on("slow", address), on("quick", address)
    server.impatient.add("quick")
    at_head = lambda asked: asked.writes and "/snapshots/" in asked.path  # noqa: E731
    stall = Stall(server, "slow", at_head, lambda: put(slow, late="flood"))
    put(quick, b="flood")
    tidied(quick)
    heads = {name for name in server.names(address) if name.startswith("snapshots/")}
    assert not stall.wake()
    assert heads == {name for name in server.names(address) if name.startswith("snapshots/")}
    assert hazards(quick) == {"a": "flood", "b": "flood"}


def test_tidying_that_stalls_deletes_nothing_of_another(server, address, on):
    slow, quick, expected = on("slow", address), on("quick", address), {"a": "flood"}
    put(slow, a="flood")
    server.impatient.add("quick")
    for n in itertools.count(13, 2 * STRIDE):
        count = itertools.count()
        stall = Stall(server, "slow", lambda _, c=count, n=n: next(c) == n, lambda: tidied(slow))
        expected[f"e{n}"] = "flood"
        with quick.commit("test") as commit:
            commit.put("events", [{"event": f"e{n}", "hazard": "flood"}])
            stall.wake()
        assert hazards(quick) == expected
        if not stall.is_stalled:
            break
    assert n > 20


def test_an_object_outlives_a_deletion_that_arrives_late(server, address, on):
    slow, quick = on("slow", address), on("quick", address)
    name = slow.objects.name(sha256 := quick.objects.put_bytes(b"weights"))
    quick.objects.settle([sha256])

    def discard():
        with slow.commit("test") as commit:
            commit.discard([sha256])

    server.impatient.add("quick")
    stall = Stall(server, "slow", lambda asked: asked.path.endswith("?delete"), discard)
    record(quick, quick.objects.put_bytes(b"weights"))
    assert not stall.wake()
    assert name not in server.names(address)
    assert tidied(quick).orphans == 0
    assert on("reader", address).objects.path(sha256).read_bytes() == b"weights"


def test_a_job_holds_its_objects_and_finds_out_if_one_went(server, address, on, monkeypatch):
    job, other = on("job", address), on("other", address)
    kept, lost = job.objects.put_bytes(b"kept"), job.objects.put_bytes(b"lost")
    put(job, b="flood")
    assert tidied(other).orphans == 0
    record(job, kept)
    monkeypatch.setattr(beacons, "SECONDS", -1)
    assert tidied(other).orphans == 1
    with pytest.raises(StoreError, match="Run the command again"):
        record(job, lost)


def test_a_reader_holds_its_snapshot_against_another_machine(server, address, on):
    snapshot, writer = on("reader", address).snapshot(), on("writer", address)
    while not any(a.key == "reader" and a.writes for a in server.asked):
        time.sleep(0.05)
    put(writer, a="volcano")
    assert tidied(writer).held == [snapshot.number]
    assert snapshot.dataset("events").to_table()["hazard"].to_pylist() == ["flood"]


def test_scrubbing_spares_no_reader_even_of_a_head_that_is_never_deleted(server, address, on):
    server.put(address, "writer.lease", b'{"holder": "gone"}')
    tidied(writer := on("writer", address))
    held = writer.snapshot()
    put(writer, a="volcano")
    with writer.folder.lock():
        scrub(writer.snapshot())
    assert head_name(held.number) in server.names(address)
    assert len(manifests(writer.folder, "events")) == 1


def test_a_reader_that_may_not_write_outlives_its_snapshot(server, address, on):
    server.gate = lambda a, _: refusal("AccessDenied") if a.key == "guest" and a.writes else None
    guest, writer = on("guest", address), on("writer", address)
    snapshot = guest.snapshot()
    put(writer, a="volcano")
    tidied(writer)
    assert snapshot.read("events")["hazard"].to_pylist() == ["flood"]
    with pytest.raises(StoreError, match="may not write"):
        put(guest, b="flood")


@pytest.mark.parametrize("file", ["writer.lease", ".json"])
def test_a_write_whose_answer_is_lost_counts_once(server, address, on, file):
    store, lost = on("first", address), []

    def lose_once(asked, request):
        if asked.writes and asked.path.endswith(file) and not lost:
            lost.append(server.moto(request))
            return refusal("InternalError", 500)

    server.gate = lose_once
    put(store, b="flood")
    assert lost and store.snapshot().number == 2


def test_an_upload_that_fails_fails_its_commit(server, address, on):
    store = on("first", address)
    server.gate = lambda a, _: refusal("EntityTooLarge", 400) if "/objects/" in a.path else None
    with pytest.raises(StoreError, match="EntityTooLarge"):
        record(store, store.objects.put_bytes(b"weights"))
    server.reset()
    put(store, b="flood")
    assert len(store.snapshot().read("runs")) == 0
