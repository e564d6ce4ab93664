"""The most that one request may ask for. Past a limit it is refused."""

from groundlink.api.confined_sql import Limits

BODY_BYTES = 2 << 20  # Of any request that carries no files.
QUERY_UPLOAD_BYTES = 512 << 20
INGEST_UPLOAD_BYTES = 4 << 30
BODY_SECONDS = 30 * 60.0
STALL_SECONDS = 30.0

TEXT_CHARACTERS = 20_000  # Of SQL, a condition, words or a note.
SQL = Limits(seconds=10, gigabytes=1.5, answer_bytes=32 << 20, rows=10_000)

HITS = 500
QUERY_PIXELS = 100_000_000  # Of an uploaded scene: about a hundred windows to encode.
DECISIONS = 5000
WAITING_JOBS = 8
