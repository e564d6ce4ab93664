"""Requests to the bucket. Names are relative to the store's prefix."""

import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from shutil import copyfileobj
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from groundlink.core.errors import StoreError

try:
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
    from botocore.exceptions import ConnectionError as Unreachable
except ImportError:
    raise StoreError(
        "A store in S3 needs the S3 client. Install it with `pip install 'groundlink[s3]'`."
    ) from None

PARALLEL = 16

_ADDRESS = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", re.A)
_MULTIPART_BYTES = 64 << 20
_MOST_DELETES = 1000  # S3's limit for one request.
_RACES = 5
_REFUSED_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

NO_CONDITIONS = (
    "this server does not honour conditional writes (If-None-Match and If-Match), so two writers "
    "could overwrite each other. Upgrade it, or keep the store in a folder."
)


class ConditionError(Exception):
    """A conditional write found the key otherwise than it required."""


class DeniedError(StoreError):
    """The credentials do not allow the request."""


@dataclass(frozen=True)
class Entry:
    size: int
    etag: str
    modified: float  # By the server's clock.


class Client:
    def __init__(self, address: str) -> None:
        if not (parts := _ADDRESS.fullmatch(address)):
            # It is not repeated, as it may hold a password.
            raise StoreError(
                "This is not a store's address. Write s3://BUCKET/PREFIX with letters, digits and "
                f". _ - = only, and give credentials in {_KEYS}."
            )
        self.address = address.rstrip("/")
        self._bucket, self._prefix = parts[1], f"{parts[2]}/".lstrip("/")
        self.now = 0.0  # The server's time at its latest answer.
        try:
            self._connect()
        except (BotoCoreError, ValueError) as error:
            raise StoreError(
                f"{self.address}: the AWS settings cannot be used ({type(error).__name__}). Check "
                "AWS_PROFILE, AWS_REGION, both keys, and that AWS_ENDPOINT_URL is http(s)://HOST."
            ) from None

    def _connect(self) -> None:
        core = botocore.session.get_session()
        core.set_config_variable("defaults_mode", "legacy")  # "auto" asks the metadata service.
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            core.get_component("credential_provider").remove("iam-role")
        session = boto3.Session(botocore_session=core)
        self._credentials = session.get_credentials()
        if self._credentials is None:
            raise StoreError(
                f"{self.address}: there are no AWS credentials. Set {_KEYS}. To use an instance's "
                "role, set AWS_EC2_METADATA_DISABLED=false."
            )
        self._region = os.environ.get("AWS_REGION") or session.region_name or "us-east-1"
        config = Config(
            connect_timeout=3,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=4 * PARALLEL,
            # Many servers other than Amazon's lack the optional checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._s3 = session.client("s3", region_name=self._region, config=config)
        self._s3.meta.events.register("after-call.s3", self._note_answer)
        self.endpoint: str = self._s3.meta.endpoint_url
        if (endpoint := urlsplit(self.endpoint)).username or endpoint.scheme[:4] != "http":
            raise ValueError("endpoint")

    def lance_options(self) -> dict[str, str]:
        """With keys and a region given, Lance looks for none of its own."""
        with self._asking("read"):
            keys = self._credentials.get_frozen_credentials()
        options = {
            "aws_access_key_id": keys.access_key,
            "aws_secret_access_key": keys.secret_key,
            "aws_region": self._region,
            "allow_http": str(self.endpoint.startswith("http:")).lower(),
            "client_max_retries": "3",
        }
        # Amazon's usual endpoint follows the bucket's region, which may not be the one set.
        if not re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", self.endpoint):
            options["aws_endpoint"] = self.endpoint
        return options | ({"aws_session_token": keys.token} if keys.token else {})

    def children(self, directory: str) -> dict[str, Entry | None]:
        """What lies directly in a directory. A subdirectory has no entry."""
        start = f"{directory}/".lstrip("/")
        return {name[len(start) :]: entry for name, entry in self._list(start, Delimiter="/")}

    def starting_with(self, start: str) -> dict[str, Entry]:
        return {name: entry for name, entry in self._list(start) if entry}

    def entry(self, name: str) -> Entry | None:
        try:
            with self._asking("read"):
                return _entry(self._s3.head_object(**self._at(name)))
        except FileNotFoundError:
            return None

    @contextmanager
    def reading(self, name: str) -> Iterator[tuple[io.BufferedIOBase, Entry]]:
        """Raises FileNotFoundError, as `get` and `download` do."""
        with self._asking("read"):
            answer = self._s3.get_object(**self._at(name))
            with closing(answer["Body"]) as body:
                yield body, _entry(answer)

    def get(self, name: str) -> tuple[bytes, Entry]:
        with self.reading(name) as (body, entry):
            return body.read(), entry

    def download(self, name: str, path: Path) -> None:
        with self.reading(name) as (body, entry), path.open("wb") as file:
            if entry.size < _MULTIPART_BYTES:
                copyfileobj(body, file)
            else:
                self._s3.download_fileobj(Fileobj=file, **self._at(name))

    def put(self, name: str, content: bytes, **condition: str) -> str:
        """Returns the ETag. The condition is IfNoneMatch="*", or IfMatch=ETAG."""
        for _ in range(_RACES):
            try:
                with self._asking("write"):
                    return self._s3.put_object(Body=content, **self._at(name), **condition)["ETag"]
            except FileNotFoundError:
                raise ConditionError(name) from None
            except BlockingIOError:  # S3 asks for a retry when two such writes overlap.
                time.sleep(0.1)
        raise StoreError(f"{self.address}: other writes keep meeting this one. Try again.")

    def upload(self, name: str, file: BinaryIO) -> None:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        with self._asking("write"):
            if size < _MULTIPART_BYTES:
                self._s3.put_object(Body=file, **self._at(name))
            else:
                self._s3.upload_fileobj(file, **self._at(name))

    def copy(self, name: str, to: str) -> None:
        with self._asking("write"):
            self._s3.copy(self._at(name), **self._at(to))

    def delete(self, names: Iterable[str]) -> None:
        keys = [{"Key": self._prefix + name} for name in names]
        for start in range(0, len(keys), _MOST_DELETES):
            batch = {"Objects": keys[start : start + _MOST_DELETES], "Quiet": True}
            with self._asking("delete"):
                answer = self._s3.delete_objects(Bucket=self._bucket, Delete=batch)
                for failure in answer.get("Errors", ()):
                    if failure["Code"] != "NoSuchKey":
                        raise ClientError({"Error": failure}, "DeleteObjects")

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _list(self, start: str, **options: str) -> Iterator[tuple[str, Entry | None]]:
        paginator, skip = self._s3.get_paginator("list_objects_v2"), len(self._prefix)
        with self._asking("list"):
            for page in paginator.paginate(
                Bucket=self._bucket, Prefix=self._prefix + start, **options
            ):
                for found in page.get("CommonPrefixes", ()):
                    yield found["Prefix"][skip:-1], None
                for found in page.get("Contents", ()):
                    if not found["Key"].endswith("/"):  # A console's mark of a folder.
                        yield found["Key"][skip:], _entry(found)

    def _note_answer(self, http_response: Any, **_: Any) -> None:
        headers = http_response.headers
        if date := headers.get("date"):
            # A proxy may add a second date after the first.
            self.now = parsedate_to_datetime(date.partition("GMT")[0] + "GMT").timestamp()
        self._region = headers.get("x-amz-bucket-region", self._region)

    @contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        """A server's own words are left out, as they can repeat a key or a token."""
        try:
            yield
        except ClientError as error:
            raise self._refusal(error.response.get("Error", {}).get("Code", ""), verb) from None
        except (Unreachable, HTTPClientError) as error:
            raise StoreError(
                f"{self.address}: no answer from {self.endpoint} ({type(error).__name__}). Check "
                "the network and AWS_ENDPOINT_URL, and run the command again."
            ) from None
        except BotoCoreError as error:
            raise self._refusal(type(error).__name__, verb) from None

    def _refusal(self, code: str, verb: str) -> Exception:
        at = f"{self.address}: "
        if code in ("NoSuchKey", "404") and verb != "list":
            return FileNotFoundError(self.address)
        if code == "PreconditionFailed":
            return ConditionError()
        if code == "ConditionalRequestConflict":
            return BlockingIOError()
        if code == "NotImplemented" and verb == "write":
            return StoreError(at + NO_CONDITIONS)
        if code == "NoSuchBucket":
            return StoreError(
                f"{at}{self.endpoint} has no such bucket. Check its name, or make it."
            )
        if code in _REFUSED_KEYS:
            return StoreError(f"{at}the server refused the credentials ({code}). Check {_KEYS}.")
        if code in ("AccessDenied", "403"):
            return DeniedError(f"{at}these credentials may not {verb} here. Use some that may.")
        return StoreError(
            f"{at}a request to {verb} failed ({code}). Check the credentials and "
            "AWS_ENDPOINT_URL, and run the command again."
        )


def _entry(answer: dict[str, Any]) -> Entry:
    size = answer["Size" if "Size" in answer else "ContentLength"]
    return Entry(size, answer["ETag"], answer["LastModified"].timestamp())
