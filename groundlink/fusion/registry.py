"""Fusion heads by name: the paper's three, installed plug-ins, and researchers' own."""

import hashlib
import inspect
import secrets
import sys
from importlib.metadata import entry_points

from groundlink.core.errors import ModelError, UsageError, one_of
from groundlink.fusion.heads import Concat, CrossAttention, FusionHead
from groundlink.fusion.mct import MultiCondition

ENTRY_POINT_GROUP = "groundlink.heads"
DEFAULT_METHOD = "4t-mct"
BUILT_IN: dict[str, type[FusionHead]] = {
    "concat": Concat,
    "xattn": CrossAttention,
    "4t-mct": MultiCondition,
}

_registered: dict[str, type[FusionHead]] = {}
_revisions: dict[type[FusionHead], str] = {}


def register_head(name: str, head: type[FusionHead]) -> None:
    """Make a subclass of `FusionHead` a method of `train` and `report` in this process."""
    if not name or name != name.strip().lower() or name in BUILT_IN:
        raise UsageError(
            f"{name!r} cannot name a head. Give a lower-case name other than {', '.join(BUILT_IN)}."
        )
    if not (isinstance(head, type) and issubclass(head, FusionHead)):
        raise UsageError(f"The head {name!r} is {head!r}. Give a subclass of FusionHead.")
    _registered[name] = head


def list_heads() -> list[str]:
    """The names that `train` takes as its method: built in, registered and installed."""
    installed = entry_points(group=ENTRY_POINT_GROUP).names
    return [*BUILT_IN, *sorted({*_registered, *installed} - set(BUILT_IN))]


def method_named(name: str | None) -> str:
    return one_of(name or DEFAULT_METHOD, list_heads(), "fusion method")


def get_head(name: str) -> type[FusionHead]:
    """The class of the fusion head with this name."""
    if head := BUILT_IN.get(name) or _registered.get(name):
        return head
    entry = next(iter(entry_points(group=ENTRY_POINT_GROUP, name=name)), None)
    if entry is None:
        raise ModelError(
            f"The head {name!r} is not known here. Call groundlink.register_head first, "
            "install the package that holds it, or choose another run."
        )
    try:
        register_head(name, entry.load())
    except Exception as error:
        raise ModelError(
            f"The head plug-in {name!r} ({entry.value}) failed to load: {error}. "
            "Repair or uninstall its package."
        ) from error
    return _registered[name]


def revision(head: type[FusionHead]) -> str:
    """Changes with the files that define a head and its bases, so an edited head is retrained."""
    if head not in _revisions:
        _revisions[head] = _source_digest(head)
    return _revisions[head]


def _source_digest(head: type[FusionHead]) -> str:
    modules = [sys.modules[c.__module__] for c in head.__mro__ if issubclass(c, FusionHead)]
    try:
        source = "".join(inspect.getsource(module) for module in modules)
    except (OSError, TypeError):  # A notebook has no file: each definition is a new revision.
        return secrets.token_hex(8)
    return hashlib.sha256(f"{head.__qualname__}{source}".encode()).hexdigest()[:16]
