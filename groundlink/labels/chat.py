"""A client of the chat completions protocol, as vLLM, llama.cpp and Ollama serve it."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import anyio
import httpx2
from pydantic import BaseModel, Field
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    wait_exception,
    wait_random_exponential,
)

from groundlink.core.errors import ModelError
from groundlink.labels.endpoints import Endpoint

BACKOFF_SECONDS = 1.0
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 30.0, 600.0
_MOST_BYTES = 4 << 20
# At temperature 0 a bad reply tends to come again, so it gets fewer attempts than a bad line.
_BAD_REPLY_ATTEMPTS = 3
# Questions lost in a row, after which a teacher is given up.
_MOST_OUTAGES, _MOST_LOSSES = 10, 100
_LOGGERS_OF_RESPONSES = ("httpx2", "httpcore2.http11")
_HIDDEN = "[key]"


class UnansweredError(ModelError):
    """One question got no usable reply. Others still may."""


class TeacherDownError(ModelError):
    """There is no point in asking this teacher anything more."""


class _BadReplyError(UnansweredError):
    pass


class _CutOffError(_BadReplyError):
    pass


class _OutageError(UnansweredError):
    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class _UnreachableError(_OutageError):
    pass


class _Message(BaseModel):
    content: str | None = None  # Null in a refusal.


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None


@dataclass(frozen=True)
class Answer:
    reply: dict[str, Any]
    served_model: str | None


class Chat:
    """One teacher. Ask it inside `connected`."""

    def __init__(
        self, endpoint: Endpoint, schema: Mapping[str, Any], parse: Callable[[str], dict[str, Any]]
    ) -> None:
        self.endpoint, self._schema, self._parse = endpoint, schema, parse
        self._key = endpoint.key()
        self._losses = 0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._turns = anyio.Semaphore(self.endpoint.concurrency)
        self._client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            follow_redirects=False,
            # A proxy reads all that goes over plain HTTP. It only tunnels HTTPS.
            trust_env=self.endpoint.url.scheme == "https",
            timeout=None,  # Its own would start anew with each byte of a reply that trickles in.
            limits=httpx2.Limits(max_connections=self.endpoint.concurrency),
        )
        async with self._client, AsyncExitStack() as filters:
            for logger in map(logging.getLogger, _LOGGERS_OF_RESPONSES):
                logger.addFilter(self._holds_no_key)
                filters.callback(logger.removeFilter, self._holds_no_key)
            yield

    async def ask(self, messages: Sequence[Mapping[str, Any]]) -> Answer:
        # A question keeps its turn while it waits, so a busy server gets fewer of them.
        async with self._turns:
            try:
                answer = await self._persist(messages)
            except UnansweredError as error:
                self._losses += 1
                most = _MOST_OUTAGES if isinstance(error, _OutageError) else _MOST_LOSSES
                if self._losses >= most or isinstance(error, _UnreachableError):
                    raise self._down(f"{error}. Check its server") from None
                raise
        self._losses = 0
        return answer

    async def _persist(self, messages: Sequence[Mapping[str, Any]]) -> Answer:
        max_tokens, bad_replies = self.endpoint.max_tokens, 0

        async def attempt() -> Answer:
            nonlocal max_tokens, bad_replies
            try:
                return self._read(await self._post(messages, max_tokens))
            except _BadReplyError as error:
                bad_replies += 1
                max_tokens *= 2 if isinstance(error, _CutOffError) else 1
                raise

        def spent(state: RetryCallState) -> bool:
            return (
                state.attempt_number >= self.endpoint.attempts or bad_replies >= _BAD_REPLY_ATTEMPTS
            )

        return await AsyncRetrying(
            retry=retry_if_exception_type((_OutageError, _BadReplyError)),
            wait=wait_exception(lambda error: getattr(error, "retry_after", 0.0))
            + wait_random_exponential(BACKOFF_SECONDS, _LONGEST_BACKOFF),
            stop=spent,
            sleep=anyio.sleep,
            reraise=True,
        )(attempt)

    async def _post(self, messages: Sequence[Mapping[str, Any]], max_tokens: int) -> bytes:
        request = {
            "model": self.endpoint.model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": max_tokens,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "label", "strict": True, "schema": self._schema},
            },
        }
        body = bytearray()
        try:
            with anyio.fail_after(self.endpoint.timeout):
                async with self._client.stream("POST", self.endpoint.chat_url, json=request) as got:
                    async for chunk in got.aiter_bytes():
                        body += chunk
                        if len(body) > _MOST_BYTES:
                            raise _BadReplyError(f"its reply is over {_MOST_BYTES:,} bytes")
        except TimeoutError:
            raise _OutageError(f"no reply came in {self.endpoint.timeout:g} s") from None
        except httpx2.ConnectError as error:
            raise _UnreachableError(f"it cannot be reached ({error})") from None
        except httpx2.HTTPError as error:  # Its text may quote what the server sent.
            raise _OutageError(f"the exchange broke off ({type(error).__name__})") from None
        if not got.is_success:
            raise self._refusal(got, body)
        return bytes(body)

    def _refusal(self, response: httpx2.Response, body: bytearray) -> ModelError:
        status = response.status_code
        reason = f"it answered HTTP {status}"
        if not self._key:  # Servers echo keys, in part or encoded, so no search would find them.
            reason += f" ({' '.join(body[:300].decode(errors='replace').split())})"
        if status < 400:
            return self._down(f"{reason}, and no redirect is followed. Give the final url")
        if status in (401, 403):
            return self._down(f"{reason}. Check the key that key_env names")
        if status in (404, 405):
            return self._down(f"{reason}. Check its url and model")
        if status not in (408, 429) and status < 500:
            return UnansweredError(reason)
        if (wait := _seconds(response.headers.get("Retry-After", ""))) > _LONGEST_RETRY_AFTER:
            return self._down(f"it asks for a pause of {wait:,.0f} s. Wait")
        return _OutageError(reason, wait)

    def _read(self, body: bytes) -> Answer:
        try:
            completion = _Completion.model_validate_json(body)
            choice = completion.choices[0]
            if choice.finish_reason == "length":
                raise _CutOffError("its reply was cut off at max_tokens")
            reply = self._parse(choice.message.content or "")
        except ValueError:
            raise _BadReplyError("its reply does not keep to the JSON schema") from None
        reply = {name: self._without_key(value) for name, value in reply.items()}
        return Answer(reply, self._without_key(completion.model))

    def _without_key(self, value: Any) -> Any:
        return value.replace(self._key, _HIDDEN) if self._key and isinstance(value, str) else value

    def _holds_no_key(self, record: logging.LogRecord) -> bool:
        return not (self._key and self._key in record.getMessage())

    def _down(self, reason: str) -> TeacherDownError:
        return TeacherDownError(
            f"The teacher {self.endpoint.name} at {self.endpoint.chat_url} was given up: "
            f"{reason}, then run the command again: it resumes."
        )


def _seconds(retry_after: str) -> float:
    """The header holds a number of seconds or a date (RFC 9110, 10.2.3)."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after)  # One of its three forms names no zone.
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return 0.0
