"""moto's S3 server on loopback, behind a gate that counts, delays, refuses or alters requests."""

import logging
import re
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

SECRET = "never-to-be-shown"


@dataclass(frozen=True)
class Asked:
    key: str  # The access key, which tells the machines of a test apart.
    method: str
    path: str

    @property
    def writes(self):
        return self.method not in ("GET", "HEAD")


def refusal(code, status=403):
    """As Amazon's do, it repeats what it was sent."""
    body = f"<Error><Code>{code}</Code><Message>{SECRET}</Message></Error>"
    return Response(body, status, content_type="application/xml")


class Server:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self._atomic = threading.Lock()  # moto tests a condition and writes in two steps.
        self._http = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._http.port}"
        self.reset()
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        keys = {"aws_access_key_id": "owner", "aws_secret_access_key": SECRET}
        self.s3 = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **keys)
        self.s3.create_bucket(Bucket="evidence")

    def reset(self):
        self.asked = []
        self.gate = lambda asked, request: None  # It may wait, or return its own answer.
        self.impatient = set()  # The keys to which every lease looks to have run out.

    def environment(self, key):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_address(self):
        return f"s3://evidence/stores/{uuid.uuid4().hex}"

    def copy_in(self, folder):
        address = self.new_address()
        for path in Path(folder).rglob("*"):
            if path.is_file():
                key = f"{_prefix(address)}{path.relative_to(folder).as_posix()}"
                self.s3.put_object(Bucket="evidence", Key=key, Body=path.read_bytes())
        return address

    def copy_out(self, address, folder):
        for name in self.names(address):
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            answer = self.s3.get_object(Bucket="evidence", Key=_prefix(address) + name)
            path.write_bytes(answer["Body"].read())
        return folder

    def names(self, address):
        prefix = _prefix(address)
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket="evidence", Prefix=prefix)
        return {o["Key"].removeprefix(prefix) for page in pages for o in page.get("Contents", ())}

    def put(self, address, name, content):
        self.s3.put_object(Bucket="evidence", Key=_prefix(address) + name, Body=content)

    def moto(self, request):
        with self._atomic:
            return Response.from_app(self._moto, request.environ, buffered=True)

    def _answer(self, request):
        key = re.search(r"Credential=([^/]+)", request.headers["Authorization"])[1]
        self.asked.append(asked := Asked(key, request.method, request.full_path.rstrip("?")))
        response = self.gate(asked, request) or self.moto(request)
        if key in self.impatient and asked.path.endswith("writer.lease"):
            response.last_modified = 0
        return response


def _prefix(address):
    return address.removeprefix("s3://evidence/") + "/"
