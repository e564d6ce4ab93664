"""Files of settings that a user writes."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from groundlink.core.errors import EvidenceError

Config = str | os.PathLike[str] | Mapping[str, Any] | None

_MOST_BYTES = 16 << 10  # tomllib takes memory in the square of a dotted key's length.


def read_config(config: Config) -> Mapping[str, Any]:
    """The settings of a TOML or JSON file. A mapping is taken as it is."""
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        with Path(config).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"the file has over {_MOST_BYTES:,} bytes")
        text = content.decode("utf-8-sig")
        settings = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        # Messages show a wrong value, and stores keep a right one. Half a character fits neither.
        json.dumps(settings, ensure_ascii=False, default=str).encode()
    except (OSError, ValueError, RuntimeError) as error:  # The last is for nesting without end.
        reason = f"cannot read these settings ({error}). Write TOML: a line for each name = value."
        raise EvidenceError(config, reason) from error
    return settings
