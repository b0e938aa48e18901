"""Brings an index up to date with the files under some paths."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from retinue.core.errors import ConfigError
from retinue.stores.retrieval.passages import NewDocument
from retinue.tools.retrieval.documents import Unreadable, digest_of, files_under, read_document
from retinue.tools.retrieval.index import Index, Progress, log, new_passages


class IndexReport(Struct, kw_only=True):
    """What indexing did. Files are named by their ids, and `skipped` says why each was left out."""

    indexed: list[str] = []
    unchanged: list[str] = []
    removed: list[str] = []
    skipped: dict[str, str] = {}
    embedded: int = 0  # passages


def root_key(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


async def index_files(
    index: Index, roots: Sequence[Path], tenant: str | None, progress: Progress | None
) -> IndexReport:
    report = IndexReport()
    collection = await index.table.collection(index.name, tenant)
    listings = [await asyncio.to_thread(_listing, root, report) for root in roots]
    done, total = 0, sum(map(len, listings))
    for root, files in zip(roots, listings, strict=True):
        stale = await index.table.digests(collection, root_key(root))
        for name, path in files.items():
            try:
                document = await asyncio.to_thread(_read_if_changed, root, path, name, stale.get(name))
            except Unreadable as error:
                report.skipped[name] = str(error)
            else:
                if document:
                    await index.table.put(collection, document)
                (report.indexed if document else report.unchanged).append(name)
                stale.pop(name, None)
            done += 1
            if progress:
                progress("reading", done, total)
        for name in stale:
            await index.table.put(collection, NewDocument(root_key(root), name))
        report.removed += stale
    report.embedded = await index.embed_missing(collection, progress)
    return report


async def drop_files(index: Index, roots: Sequence[Path], tenant: str | None) -> list[str]:
    """Take what was indexed under these paths out of the index. They need not exist any more."""
    removed = []
    for collection in await index.table.collections(index.name, [tenant]):
        for key in map(root_key, roots):
            for name in await index.table.digests(collection.id, key):
                await index.table.put(collection.id, NewDocument(key, name))
                removed.append(name)
    return removed


def log_skipped(report: IndexReport) -> None:
    if report.skipped:
        reasons = "".join(f"\n  {name!r}: {reason}." for name, reason in report.skipped.items())
        log.warning("These files were left out of the index:%s", reasons)


def check_exists(root: Path) -> None:
    if not os.path.exists(root):
        raise ConfigError(f"Knowledge: there is no file or folder {root}.")


def _listing(root: Path, report: IndexReport) -> dict[str, Path]:
    """The files by their ids, which are their paths from the root's own name down."""

    def name_of(path: Path) -> str:
        return path.relative_to(root.parent).as_posix()

    def unlisted(error: OSError) -> None:
        report.skipped[name_of(Path(error.filename))] = str(error.strerror)

    check_exists(root)  # a disk that is not mounted must not empty the index
    return {name_of(path): path for path in files_under(root, unlisted)}


def _read_if_changed(root: Path, path: Path, name: str, known: str | None) -> NewDocument | None:
    if (digest := digest_of(path, root)) == known:
        return None
    document = read_document(path)
    return NewDocument(root_key(root), name, digest, document.metadata, new_passages(document.passages))
