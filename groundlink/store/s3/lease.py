"""The writers' turn: one small object, only ever replaced on condition that it has not changed."""

import json
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from groundlink.core.errors import StoreError
from groundlink.store.folder import LEASE
from groundlink.store.s3.client import NO_CONDITIONS, Client, ConditionError

SECONDS = 30.0

_RENEWALS = 5  # In each term.
_LONGEST_PAUSE = 1.0


def _token() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class _State:
    holder: str | None = None
    seconds: float = 0.0  # How long after this was written the holder counts as gone.
    swept: str = ""  # Changes after each deletion of objects.
    deleting: list[str] = field(default_factory=list)
    # Objects that a writer was deleting when it was replaced. Its request may yet arrive.
    doomed: list[str] = field(default_factory=list)
    nonce: str = ""  # So that no ETag comes twice.


class Lease:
    """Its age is read from the server's clock alone. Nothing but waiting depends on that clock:
    a holder that was wrongly given up for gone learns of it at its next `confirm`.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._turn, self._writing = threading.Lock(), threading.Lock()
        self._state = _State()
        self._etag: str | None = None
        self._holder: str | None = None
        self._is_unsure = self._is_probed = False

    @property
    def is_held(self) -> bool:
        return self._holder is not None

    @property
    def doomed(self) -> list[str]:
        return self._state.doomed

    def swept(self) -> str:
        """If this is the same later, under the lease, no object was deleted in between."""
        with self._writing:
            if self._etag is None:
                self._read()
            return self._state.swept

    @contextmanager
    def held(self, fence: Callable[[], None]) -> Iterator[None]:
        """`fence` is called first if the last holder did not end in good order."""
        with self._turn:
            self._is_unsure = self._acquire()
            ended = threading.Event()
            threading.Thread(target=self._renew, args=[ended], daemon=True).start()
            try:
                self._probe()
                if self._is_unsure:
                    fence()
                    self._is_unsure = False
                yield
            finally:
                ended.set()
                self._release()

    def confirm(self, **changes: Any) -> None:
        """Raise, unless no other writer has had a turn since this one's began."""
        with self._writing:
            if not (self._holder and self._write(self._holder, **changes)):
                raise StoreError(
                    f"{self._client.address}: this command stalled, and another writer took its "
                    "turn. The store is whole. Run the command again: it resumes."
                ) from None

    @contextmanager
    def requesting(self, deleting: Sequence[str] = ()) -> Iterator[None]:
        """Confirm, for a request that the next writer must guard against if it goes unanswered."""
        was_unsure, self._is_unsure = self._is_unsure, True
        self.confirm(deleting=[*self._state.deleting, *deleting])
        yield
        if deleting and not was_unsure:
            self.confirm(deleting=[], swept=_token())
        self._is_unsure = was_unsure

    def _acquire(self) -> bool:
        """Whether it was taken from a holder."""
        me, pause = _token(), 0.02
        while True:
            with self._writing:
                has_run_out = self._read() if self._state.holder or not self._etag else False
                last = self._state
                if has_run_out or not last.holder:
                    taken = replace(last, holder=me, seconds=SECONDS, deleting=[])
                    if last.holder:
                        doomed = sorted({*last.doomed, *last.deleting})
                        taken = replace(taken, swept=_token(), doomed=doomed)
                    if self._swap(taken):
                        self._holder = me
                        return last.holder is not None
                    continue
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _renew(self, ended: threading.Event) -> None:
        while not ended.wait(SECONDS / _RENEWALS):
            with suppress(StoreError):  # The writer finds out when it next confirms.
                self.confirm()

    def _release(self) -> None:
        with self._writing, suppress(StoreError):  # Then it runs out.
            me, self._holder = self._holder, None
            if me:
                self._write(me, holder=me if self._is_unsure else None, seconds=0.0)

    def _write(self, me: str, **changes: Any) -> bool:
        # A write whose answer was lost leaves the lease ours, under an ETag that is new to us.
        while self._state.holder == me:
            if self._swap(replace(self._state, **changes)):
                return True
        return False

    def _swap(self, state: _State) -> bool:
        state = replace(state, nonce=_token())
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        try:
            self._etag, self._state = self._client.put(LEASE, _text(state), **condition), state
        except ConditionError:
            etag = self._etag
            self._read()
            if etag and self._etag == etag:
                raise StoreError(f"{self._client.address}: {NO_CONDITIONS}") from None
        return self._state == state

    def _read(self) -> bool:
        """Whether the holder's term has run out."""
        try:
            content, entry = self._client.get(LEASE)
            self._state, self._etag = _State(**json.loads(content)), entry.etag
        except FileNotFoundError:
            self._state, self._etag = _State(), None
            return False
        except (ValueError, TypeError) as error:
            raise StoreError(
                f"{self._client.address}/{LEASE}: this file is damaged. Delete it while no "
                "command runs."
            ) from error
        return self._client.now - entry.modified >= self._state.seconds

    def _probe(self) -> None:
        """Some servers accept a condition and ignore it."""
        for condition in () if self._is_probed else ({"IfNoneMatch": "*"}, {"IfMatch": '"0"'}):
            with self._writing, suppress(ConditionError):
                self._client.put(LEASE, _text(self._state), **condition)
                raise StoreError(f"{self._client.address}: {NO_CONDITIONS}")
        self._is_probed = True


def _text(state: _State) -> bytes:
    return json.dumps(asdict(state)).encode()
