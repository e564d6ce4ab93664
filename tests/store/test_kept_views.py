import errno
import os
import shutil
from contextlib import contextmanager

import pytest

import groundlink as gl
from groundlink.store import database
from groundlink.store.folder import Folder
from groundlink.store.kept_views import DIRECTORY
from groundlink.store.schema import VIEWS

ROWS = "from provenance order by all"


@pytest.fixture
def store(built, monkeypatch):
    monkeypatch.setattr(database, "_LEAST_BUNDLES_KEPT", 0)
    return built


def files(store):
    return sorted(store._store().folder.path(DIRECTORY).glob("*"))


def worked_out(store, snapshot=None):
    return store._snapshot(snapshot).query(f"from ({VIEWS['provenance']}) order by all")


def reopened(store):
    return gl.open(store._store().folder.root)


def a_photo(store):
    return store.sql("select min(photo) from bundle_parts")[0][0].as_py()


def test_the_kept_rows_follow_each_change(store):
    first, photo = store.newest_snapshot(), a_photo(store)
    seen = [store.sql(ROWS)]
    assert len(files(store)) == 1
    assert seen[0] == worked_out(store)
    for change in (
        lambda: store.review([gl.Decision(photo, "severity", "2")], reviewer="a"),
        lambda: store.withdraw(photo),
    ):
        change()
        seen.append(reopened(store).sql(ROWS))
        assert seen[-2] != seen[-1] == worked_out(store)
    earlier = store.sql(ROWS, snapshot=first)
    assert earlier == worked_out(store, first)
    assert photo not in earlier["asset"].to_pylist()
    assert len(files(store)) == 2


def test_a_file_serves_until_its_tables_change_and_a_purge_erases_it(store):
    rows = store.sql(ROWS)
    (file,) = files(store)
    written = file.stat().st_mtime_ns
    store.tag("unrelated")
    assert reopened(store).sql(ROWS) == rows
    assert (files(store), file.stat().st_mtime_ns) == ([file], written)

    file.write_bytes(file.read_bytes()[:100])
    assert store.sql(ROWS) == rows
    shutil.rmtree(file.parent)
    assert store.sql(ROWS) == rows

    reopened(store).sql(ROWS)
    assert files(store)
    store.withdraw(a_photo(store), purge=True)
    assert not files(store)


def test_a_read_only_store_works_the_rows_out(store, monkeypatch):
    @contextmanager
    def refuse(folder):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        yield

    monkeypatch.setattr(Folder, "scratch", refuse)
    assert store.sql(ROWS) == worked_out(store)
    assert not files(store)


@pytest.mark.parametrize(
    "statement",
    [
        "explain analyze copy provenance to 'kept://views/provenance.parquet' (use_tmp_file false)",
        "explain analyze copy provenance to '{file}'",
        "from provenance, '{file}'",
    ],
)
def test_a_query_cannot_reach_the_file(store, statement):
    rows = store.sql(ROWS)
    with pytest.raises(gl.UsageError):
        store.sql(statement.format(file=files(store)[0]))
    assert reopened(store).sql(ROWS) == rows


def test_several_encoders_of_a_member_are_listed_in_order(built):
    cached = built._snapshot().read("features")
    space = built._snapshot().read("spaces", where="modality = 'photo'").to_pylist()[0]
    some = [row for row in cached.to_pylist() if row["space"] == space["space"]][::2]
    with built._store().commit("test") as commit:
        commit.put("spaces", [space | {"space": "other", "encoder": "a", "revision": "z"}])
        commit.put("features", [row | {"space": "other"} for row in some])
    listed = built.sql("select distinct encoder, revision from provenance where modality = 'photo'")
    assert {tuple(row.values()) for row in listed.to_pylist()} == {
        (space["encoder"], space["revision"]),
        (f"a, {space['encoder']}", f"z, {space['revision']}"),
    }
