"""Fetching the addresses that a user names, and those that their documents link to."""

import hashlib
import ipaddress
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from groundlink.core.errors import EvidenceError
from groundlink.ingest.entries import Remote

MAX_DOCUMENT_BYTES = 64 << 20
MAX_FILE_BYTES = 64 << 30
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def is_url(text: str) -> bool:
    return "://" in text[:12]


def suffix(url: str) -> str:
    return PurePosixPath(re.split("[?#]", url)[0]).suffix.lower()[:10]


def https_form(url: str) -> str:
    """Open data buckets answer over https with no credentials."""
    if not url.startswith("s3://"):
        return url
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return f"https://{bucket}.s3.amazonaws.com/{quote(key)}"


@contextmanager
def _answering(remote: Remote) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        raise EvidenceError(
            remote.url, f"it could not be fetched ({error}). Check the address, and try again."
        ) from error


def get(remote: Remote) -> HTTPResponse:
    with _answering(remote):
        _require_allowed(remote.url, remote.linked_from)
        url = quote(remote.url, safe="%/:=&?~#+!$,;'@()*[]")
        opener = build_opener(_CheckedRedirects(remote.linked_from or remote.url))
        return opener.open(
            Request(url, headers={"User-Agent": "groundlink"}), None, _TIMEOUT_SECONDS
        )


def chunks(remote: Remote, response: HTTPResponse, limit: int) -> Iterator[bytes]:
    received = 0
    while True:
        if received + (response.length or 0) > limit:
            raise EvidenceError(
                remote.url, f"it is over the limit of {limit:,} bytes. Download it yourself."
            )
        with _answering(remote):
            chunk = response.read(_CHUNK_BYTES)
            if not chunk and response.length:
                raise ConnectionError("the connection closed early")
        if not chunk:
            return
        received += len(chunk)
        yield chunk


def read_document(remote: Remote) -> bytes:
    with get(remote) as response:
        return b"".join(chunks(remote, response, MAX_DOCUMENT_BYTES))


def stamp(response: HTTPResponse) -> tuple[int, int]:
    """Stands for size and time of change. A server that gives no version is never trusted."""
    version = response.headers["ETag"] or response.headers["Last-Modified"] or str(time.time_ns())
    return response.length or 0, int(hashlib.sha256(version.encode()).hexdigest()[:15], 16)


def _require_allowed(url: str, linked_from: str | None) -> None:
    """A remote document may lead to its own host or a public one, never into a private network."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise EvidenceError(url, "only http and https addresses are fetched. Download it yourself.")
    if linked_from is None or parts.hostname == urlsplit(linked_from).hostname:
        return
    try:
        addresses = [found[4][0] for found in socket.getaddrinfo(parts.hostname, None)]
    except socket.gaierror:  # Behind a proxy, only the proxy can look names up.
        return
    if not all(ipaddress.ip_address(address).is_global for address in addresses):
        raise EvidenceError(
            url, f"{linked_from} links to this private address. Name it yourself if you trust it."
        )


class _CheckedRedirects(HTTPRedirectHandler):
    def __init__(self, start: str) -> None:
        self._start = start

    def redirect_request(self, *arguments: Any) -> Request | None:
        _require_allowed(arguments[-1], self._start)
        return super().redirect_request(*arguments)
