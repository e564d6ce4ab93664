"""A head publishes a snapshot: it names one Lance version of every table."""

import json
from dataclasses import asdict, dataclass

from groundlink.core.errors import StoreError
from groundlink.store.folder import HEADS, Folder
from groundlink.store.holds import Hold
from groundlink.store.schema import FORMAT

_ATTEMPTS = 100


@dataclass(frozen=True)
class Head:
    snapshot: int
    versions: dict[str, int]
    format: int = FORMAT


def head_name(snapshot: int) -> str:
    return f"{HEADS}/{snapshot:012d}.json"


def head_numbers(folder: Folder) -> list[int]:
    stems = (name.removesuffix(".json") for name in folder.names(HEADS))
    return sorted(int(stem) for stem in stems if len(stem) == 12 and stem.isdecimal())


def read_head(folder: Folder, snapshot: int) -> Head:
    name = head_name(snapshot)
    try:
        fields = json.loads(folder.path(name).read_bytes())
        if fields["format"] > FORMAT:
            raise StoreError(
                f"{folder.address}: this store has format {fields['format']}, and this groundlink "
                f"reads formats up to {FORMAT}. Upgrade groundlink to open it."
            )
        return Head(fields["snapshot"], fields["versions"], fields["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{folder.uri(name)}: this snapshot's record is damaged ({error}). Restore the file "
            "from a copy. If an earlier one lies beside it, moving this one out goes back to that "
            "snapshot."
        ) from error


def hold_newest(folder: Folder) -> tuple[Head, Hold]:
    """The newest head, whose table versions clean-up spares while the hold lasts."""
    for _ in range(_ATTEMPTS):
        if not (numbers := head_numbers(folder)):
            break
        try:
            hold = folder.hold_file(head_name(numbers[-1]))
            return read_head(folder, numbers[-1]), hold
        except FileNotFoundError:
            continue  # A newer one has replaced it since the listing.
    raise StoreError(
        f"{folder.address}: there is no groundlink store here. "
        "Check the path, or make one with `groundlink build STORE SOURCE`."
    )


def still_stands(folder: Folder, hold: Hold) -> bool:
    """Whether a held head is still in the store, as of now."""
    return hold.path.name in folder.names(HEADS) and hold.stands()


def publish_head(folder: Folder, head: Head) -> None:
    folder.create(head_name(head.snapshot), json.dumps(asdict(head)).encode())
