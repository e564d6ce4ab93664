"""Walking a folder, without what operating systems and other programs leave in it."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from groundlink.core.errors import EvidenceError
from groundlink.ingest.context import Context
from groundlink.ingest.entries import Listing, require_unicode
from groundlink.store.folder import HEADS

_LITTER = re.compile(
    r"(?is)\..*|~\$.*|thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|__macosx|__pycache__|@eadir"
    r"|\$recycle\.bin|system volume information|lost\+found"
)
_SIDECARS = {
    r".*\.(aux\.xml|ovr|msk|tfw|jgw|pgw|wld|prj|rpb|imd|xmp|aae|thm|lrv|lrf)": (
        "it is a sidecar of another file."
    ),
    r"(readme|licen[cs]e|copying|citation|changelog|terms.of.use)([-_ ].*)?(\.(txt|md|rst))?": (
        "it describes the folder. To ingest it as a report, name it as a source."
    ),
    r"(train|val|test|holdout)(_set(level)?)?\.txt": (
        "it is a split list. Put it in the folder of its data set."
    ),
}


@dataclass
class Tree:
    """The names in each folder, sorted, with parents before their children."""

    folders: dict[Path, list[str]] = field(default_factory=dict)  # To the names of its files.
    children: dict[Path, list[Path]] = field(default_factory=dict)

    def child(self, folder: Path, *names: str) -> Path | None:
        """The first subfolder that has one of these lower-case names, in any case."""
        return next((c for c in self.children.get(folder, ()) if c.name.lower() in names), None)

    def files_in(self, folder: Path | None) -> list[Path]:
        return [folder / name for name in self.folders.get(folder, ())] if folder else []

    def files(self, without: Collection[Path] = (), under: Path | None = None) -> Iterator[Path]:
        for folder in self.folders:
            lineage = (folder, *folder.parents)
            if (under is None or under in lineage) and not any(f in without for f in lineage):
                yield from (path for path in self.files_in(folder) if path not in without)


def walk(root: Path, context: Context, listing: Listing) -> Tree:
    """Links are followed, each folder once. What is passed over is told in `listing`."""
    tree, pending, seen = Tree(), deque([root]), {root}
    while pending:
        folder = pending.popleft()
        try:
            with os.scandir(folder) as scan:
                items = sorted(scan, key=lambda item: (item.is_symlink(), item.name))
        except OSError as error:
            reason = f"the folder cannot be read ({error.strerror}). Check its permissions."
            listing.fail(EvidenceError(folder, reason))
            continue
        if {"writer.lock", HEADS} <= {item.name for item in items}:
            listing.skip(folder, "it is a groundlink store.")
            continue
        tree.folders[folder], tree.children[folder] = [], []
        for item in items:
            if _LITTER.fullmatch(item.name):
                listing.skip(item.path, "it is hidden, or belongs to the operating system.")
                continue
            path = Path(item.path)
            try:
                require_unicode(item.path)
            except EvidenceError as error:
                listing.fail(error)
                continue
            if not (path.is_dir() if item.is_symlink() else item.is_dir()):
                tree.folders[folder].append(item.name)
            elif context.in_store(real := path.resolve()):
                listing.skip(path, "it is the store.")
            elif item.is_symlink() and (real.is_relative_to(root) or root.is_relative_to(real)):
                listing.skip(path, "it is a link back into the same folders.")
            elif real not in seen:
                seen.add(real)
                tree.children[folder].append(path)
                pending.append(path)
    return tree


def sidecar_reason(path: Path) -> str | None:
    """Why a file is not evidence, where its name alone tells."""
    name = path.name.lower()
    return next((why for pattern, why in _SIDECARS.items() if re.fullmatch(pattern, name)), None)
