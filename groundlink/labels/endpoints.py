"""The file in which a user names served teachers.

No message here repeats a value from it, because a key may have been pasted into any field.
"""

import os
import re
from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from typing import Any

import httpx2
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, ValidationError, field_validator

from groundlink.core.configs import read_config
from groundlink.core.errors import UsageError
from groundlink.labels.prompts import MOST_ROUNDS

Teachers = str | os.PathLike[str] | Sequence[Mapping[str, Any]]

# Names that no public DNS answers for.
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".home.arpa", ".lan", ".svc")


class Endpoint(BaseModel):
    """A model behind a server that speaks OpenAI's chat completions protocol."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, str_strip_whitespace=True)

    name: str = Field(min_length=1)
    url: HttpUrl
    model: str = Field(min_length=1)
    key_env: str | None = None
    rounds: int = Field(default=2, ge=1, le=MOST_ROUNDS)
    concurrency: int = Field(default=4, ge=1, le=256)
    timeout: float = Field(default=300, gt=0, le=86_400)
    attempts: int = Field(default=6, ge=1, le=100)
    max_tokens: int = Field(default=2048, ge=1, le=1_000_000)

    @field_validator("url")
    @classmethod
    def _leaks_nothing(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password or url.query or url.fragment:
            raise ValueError("it may hold no password or query. Name a key by key_env")
        if url.scheme == "http" and not _is_private(url.host or ""):
            raise ValueError(
                "over http, evidence and keys could be read on their way. Use https, an SSH "
                "tunnel, or the server's private address"
            )
        try:
            httpx2.URL(str(url)).host.encode("idna")
        except (httpx2.InvalidURL, UnicodeError):
            raise ValueError("its host is no valid name") from None
        return url

    @property
    def chat_url(self) -> str:
        base = str(self.url).rstrip("/").removesuffix("/chat/completions")
        return f"{base}{'/v1' if self.url.path == '/' else ''}/chat/completions"

    def key(self) -> str | None:
        if self.key_env is None:
            return None
        key = os.environ.get(self.key_env, "").strip()
        if not re.fullmatch("[!-~]+", key):
            raise UsageError(
                f"The environment variable that key_env names for the teacher {self.name} holds "
                "no key. Set it, and give its name rather than the key."
            )
        return key


def _is_private(host: str) -> bool:
    try:
        return not ip_address(host.strip("[]")).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


def read_endpoints(teachers: Teachers) -> list[Endpoint]:
    """From a TOML file of `[[teacher]]` tables, or from those tables themselves."""
    source, tables = "teachers", teachers
    if isinstance(teachers, str | os.PathLike):
        source, document = os.fspath(teachers), dict(read_config(teachers))
        tables = document.pop("teacher", [])
        if document:
            raise UsageError(f"{source}: put every setting under a [[teacher]] heading.")
    if not isinstance(tables, list | tuple) or not tables:
        raise UsageError(f"{source}: give each teacher a [[teacher]] with name, url and model.")
    endpoints = [_endpoint(f"{source}, teacher {n}", table) for n, table in enumerate(tables, 1)]
    names, models = {e.name for e in endpoints}, {(e.chat_url, e.model) for e in endpoints}
    if min(len(names), len(models)) < len(endpoints):
        raise UsageError(f"{source}: two teachers share a name, or a url and model. Change one.")
    return endpoints


def _endpoint(source: str, table: object) -> Endpoint:
    try:
        return Endpoint.model_validate(table)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    raise UsageError(f"{source}: {faults}. The fields are {', '.join(Endpoint.model_fields)}.")
