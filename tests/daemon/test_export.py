import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from session_watchdog.store import snapshot_folder
from session_watchdog.store.snapshot_folder import SnapshotFolder
from support.world_agents import report


def test_a_snapshot_lands_whole_in_a_private_file_and_is_announced_once(world):
    holder = world.holder()
    for _ in range(2):
        holder.beat(report("opened", "abc"), report("snapshot", "abc", '{"a": "é"}'))
        world.watched()
    (event,) = world.events
    path = Path(event["snapshotPath"])
    assert list(world.folder.iterdir()) == [path]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ('{"a": "é"}'.encode(), 0o600)


def test_a_folder_that_cannot_be_written_is_an_event_and_the_next_export_works(world):
    world.folder.write_text("in the way")
    holder = world.holder()
    holder.beat(report("snapshot", "first", "{}"))
    world.watched()
    world.folder.unlink()
    holder.beat(report("snapshot", "second", "{}"))
    world.watched()
    failed, exported = world.events
    assert (failed["type"], exported["type"]) == ("snapshot_failed", "snapshot_exported")
    assert "session-watchdog show first" in failed["summary"]
    assert world.redis.hget(world.keys("snapshots"), "first") == b"{}"


def test_a_snapshot_that_the_agent_could_not_take_is_an_event(world):
    world.holder().beat(report("snapshot", "abc", error="no memory"))
    world.watched()
    assert "no memory" in world.of("snapshot_failed")[0]["summary"]


def test_the_next_daemon_exports_what_the_last_one_left(world):
    first = world.daemon()
    first.exports = False
    world.holder().beat(report("snapshot", "abc", "{}"))
    world.watched()
    first.kill()
    world.watched(1.5)
    assert [event["type"] for event in world.events] == ["snapshot_exported"]


@pytest.mark.parametrize(("bound", "value"), [("FILES_MAX", 2), ("BYTES_MAX", 25)])
def test_past_a_bound_the_oldest_files_go_and_only_ours(tmp_path, monkeypatch, bound, value):
    monkeypatch.setattr(snapshot_folder, bound, value)
    (tmp_path / "notes.json").write_text("the user's")
    os.utime(SnapshotFolder(tmp_path).write("old", b"0123456789"), (0, 0))
    folder = SnapshotFolder(tmp_path)
    for id in ("a", "b", "b", "b"):
        folder.write(id, b"0123456789")
    assert sorted(os.listdir(tmp_path)) == ["notes.json", "snapshot-a.json", "snapshot-b.json"]


def test_namespaces_that_share_a_folder_share_its_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_folder, "FILES_MAX", 5)
    folder = SnapshotFolder(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: folder.write(str(number), b"{}"), range(200)))
    assert len(os.listdir(tmp_path)) == 5


def test_a_folder_that_is_removed_is_made_again_for_its_owner_alone(tmp_path):
    folder = SnapshotFolder(tmp_path / "snapshots")
    os.unlink(folder.write("a", b"{}"))
    folder.folder.rmdir()
    path = folder.write("b", b"{}")
    assert os.listdir(folder.folder) == ["snapshot-b.json"]
    assert [os.stat(each).st_mode & 0o777 for each in (folder.folder, path)] == [0o700, 0o600]
