import os
import resource
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from programs import missing, need
from storage.support import entries, finish, row, run_async, script, until, write

from retinue.core.errors import ConfigError, StoreError
from retinue.stores.base import Ending, Entry
from retinue.stores.open import open_store
from retinue.stores.sqlite import SQLiteStore, file


def execute(path, statements):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(statements)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("\n"), "not a Retinue database"),
        (lambda path: path.write_text("my notes\n" * 1000), "not a Retinue database"),
        (lambda path: execute(path, "CREATE TABLE mine (x)"), "not a Retinue database"),
        (lambda path: execute(path, "PRAGMA journal_mode = WAL; CREATE TABLE mine (x)"), "not a Retinue database"),
        (
            lambda path: execute(path, f"PRAGMA application_id = {file.APPLICATION_ID}; PRAGMA user_version = 99"),
            "has format 99.*Upgrade Retinue",
        ),
        (Path.mkdir, "is a folder"),
    ],
)
@run_async
async def test_a_file_that_cannot_be_used_is_named_and_left_as_it_was(tmp_path, opened, make, message):
    make(tmp_path / "runs.db")
    before, store = contents(tmp_path), opened(str(tmp_path / "runs.db"))
    for use in (store.get("r"), store.create(row(), own=True)):
        with pytest.raises(StoreError, match=f"runs.db.*{message}"):
            await use
    assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 1


@run_async
async def test_a_truncated_file_is_called_damaged(tmp_path, opened):
    store = opened(str(tmp_path / "runs.db"))
    await finish(store, "r")
    await store.close()
    os.truncate(store.path, 5000)
    with pytest.raises(StoreError, match="is damaged"):
        await store.get("r")


@pytest.mark.parametrize(("name", "locked"), [("runs.db", "."), ("sub/new.db", "."), ("runs.db", "runs.db")])
@run_async
async def test_a_read_only_folder_or_file_gives_a_clear_error(name, locked):
    user = """
        import encodings.unicode_escape
        if os.geteuid() == 0:
            os.setuid(65534)
        try:
            await store.create(row("new"), own=True)
        except Exception as error:
            say(repr(error))
    """
    with tempfile.TemporaryDirectory() as temporary:  # pytest's own folders are closed to other users
        folder = Path(temporary)
        store = SQLiteStore(folder / "runs.db")
        await finish(store, "r")
        await store.close()
        folder.chmod(0o777)
        store.path.chmod(0o666)
        (folder / locked).chmod(0o555)
        before = contents(folder)
        said = subprocess.check_output(script(user, folder / name), text=True)
        assert said.startswith("StoreError") and "read-only for this user" in said
        assert contents(folder) == before


FILL = """
    lease, seq = await store.create(row(), own=True), 0
    try:
        while True:
            await lease.append([Entry(seq + 1, b"x" * 50_000)])
            seq += 1
    except Exception as error:
        say(repr(error))
    assert seq > 0 and len(await store.read("r")) == seq
"""


def with_mount(*mount):
    command = [need("bwrap"), "--dev-bind", "/", "/", *mount]
    if subprocess.run([*command, shutil.which("true")], capture_output=True).returncode:
        missing("bubblewrap cannot mount a disk here")
    return command


def test_a_full_disk_gives_a_clear_error_and_keeps_what_was_committed(tmp_path):
    small_disk = with_mount("--size", "1000000", "--tmpfs", tmp_path)
    said = subprocess.check_output([*small_disk, *script(FILL, tmp_path / "runs.db")], text=True)
    assert said.startswith("StoreError") and "the disk is full" in said


CREATE = """
    try:
        await store.create(row(), own=True)
    except Exception as error:
        say(repr(error))
"""


@pytest.mark.parametrize("name", ["runs.db", "sub/runs.db"])
def test_a_disk_that_is_full_from_the_start_is_called_full(tmp_path, name):
    fill = f"\n    with open({str(tmp_path / 'ballast')!r}, 'wb') as ballast: ballast.write(bytes(4096))"
    small_disk = with_mount("--size", "4096", "--tmpfs", tmp_path)
    assert "the disk is full" in subprocess.check_output(
        [*small_disk, *script(fill + CREATE, tmp_path / name)], text=True
    )


@pytest.mark.parametrize("name", ["sub/runs.db", "sub/deeper/runs.db"])
def test_a_place_where_no_folder_can_be_made_is_not_called_a_full_disk(tmp_path, name):
    no_blocks = with_mount("--mqueue", tmp_path)  # like /proc, it has no free block and takes no folder
    said = subprocess.check_output([*no_blocks, *script(CREATE, tmp_path / name)], text=True)
    assert said.startswith("StoreError") and f"the folder {tmp_path / 'sub'} cannot be made" in said


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("file/runs.db", "file is a file, not a folder"),
        ("link/runs.db", "link is a link that leads nowhere"),
        ("link", "no file can be made there"),
        ("x" * 300, "File name too long"),
    ],
)
@run_async
async def test_a_path_that_cannot_be_created_says_why(tmp_path, opened, name, message):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("absent/target")
    with pytest.raises(StoreError, match=message):
        await opened(str(tmp_path / name)).get("r")
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]


@pytest.mark.parametrize(
    "db",
    [
        "postgresql:/ada:hunter2@127.0.0.1/runs",
        "postgresql//ada:hunter2@127.0.0.1/runs",
        " postgresql://ada:hunter2@127.0.0.1/runs",
        "ada:hunter2@127.0.0.1:5432/runs",
        "host=127.0.0.1 password=hunter2",
        "postgresql+asyncpg://ada:hunter2@127.0.0.1/runs",
        Path("postgresql://ada:hunter2@127.0.0.1/runs"),
        b"postgresql://ada:hunter2@127.0.0.1/runs",
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_path(db):
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        open_store(db)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("db", ["postgres.db", "postgres/runs.db", "ada@work/10:30.db", "host=a/runs.db", "C:\\a@b.db"])
def test_an_unusual_path_is_still_a_path(db):
    assert isinstance(open_store(db), SQLiteStore)


def test_a_path_that_ends_in_a_slash_is_a_folder(tmp_path):
    with pytest.raises(ConfigError, match="is a folder"):
        open_store(f"{tmp_path}/new/")


def test_a_file_size_limit_gives_a_clear_error(tmp_path):
    limit = f"\n    import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (10**6, 10**6))"
    said = subprocess.check_output(script(limit + FILL, tmp_path / "runs.db"), text=True)
    assert said.startswith("StoreError") and "over a quota" in said


@run_async
async def test_a_locked_file_can_be_read_and_a_write_says_that_it_is_locked(tmp_path, opened):
    store = opened(SQLiteStore(tmp_path / "runs.db", patience=0.1))
    lease = await store.create(row(), own=True, entries=entries(1))
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked by another program"):
            await write(lease, entries(2))
        assert await store.read("r") == entries(1)
    with pytest.raises(StoreError):
        await lease.release(Ending(status="failed", entries=entries(3)))
    await write(await store.claim("r"), entries(2))
    assert await store.read("r") == entries(1, 2)


@run_async
async def test_what_is_deleted_is_gone_from_the_disk(tmp_path, opened):
    store = opened(str(tmp_path / "runs.db"))
    for n in range(60):
        user = "SECRET-user" if n % 2 else "other"
        text = user.encode() * (n * 20 + 1)
        fields = {"user_id": user, "session_id": user, "request": text}
        lease = await store.create(row(f"{user}-{n}", **fields), own=True, entries=[Entry(1, text)])
        await lease.take_turn()
        await store.signal(lease.row.run_id, text)
        await lease.release(Ending(status="completed", outcome=text, close=True, turn=text))
    assert await store.delete(user_id="SECRET-user") == 30
    on_disk = subprocess.check_output(["cat", *tmp_path.glob("runs.db"), *tmp_path.glob("*-wal")])
    assert b"other" in on_disk and b"SECRET" not in on_disk


@run_async
async def test_a_migration_is_applied_whole_or_not_at_all(tmp_path, opened, monkeypatch):
    store = opened(str(tmp_path / "runs.db"))
    await finish(store, "r")
    await store.close()
    step = ["ALTER TABLE retinue_runs ADD COLUMN later TEXT"]
    monkeypatch.setattr(file, "FORMAT", file.FORMAT + 1)
    monkeypatch.setattr(file, "migration", lambda _: [*step, "nonsense"])
    with pytest.raises(StoreError):
        await store.get("r")
    monkeypatch.setattr(file, "migration", lambda _: step)
    assert await store.read("r") == entries(1)
    await store.close()
    monkeypatch.undo()
    with pytest.raises(StoreError, match="Upgrade Retinue"):
        await store.get("r")


@run_async
async def test_a_link_to_the_file_sees_the_same_owners_and_closing_leaves_one_file(tmp_path):
    (tmp_path / "link.db").symlink_to("runs.db")
    store, linked = SQLiteStore(tmp_path / "runs.db"), SQLiteStore(tmp_path / "link.db")
    lease = await store.create(row(), own=True)
    assert (await linked.get("r")).alive
    await lease.release(Ending(status="paused"))
    await linked.close()
    await store.close()
    assert sorted(os.listdir(tmp_path)) == ["link.db", "runs.db"]


@run_async
async def test_a_new_file_and_its_log_are_private_and_an_old_one_keeps_its_mode(tmp_path, opened):
    store = opened(str(tmp_path / "runs.db"))
    await finish(store, "r")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir() if path.is_file()} == {0o600}
    await store.close()
    store.path.chmod(0o660)
    await finish(store, "shared")
    assert store.path.stat().st_mode & 0o777 == 0o660


@run_async
async def test_an_erasure_that_a_reader_holds_up_is_reported_and_then_finished(tmp_path, opened, caplog):
    store = opened(str(tmp_path / "runs.db"))
    await finish(store, "r", request=b"a private matter")
    with closing(sqlite3.connect(store.path, isolation_level=None)) as backup:
        backup.executescript("BEGIN; SELECT * FROM retinue_runs")
        assert await store.delete(run_id="r") == 1
        assert "the erased text is still in" in caplog.text
        backup.execute("COMMIT")
        await until(lambda: (tmp_path / "runs.db-wal").stat().st_size == 0)
    await store.close()
    assert not any(b"private" in data for data in contents(tmp_path).values())
