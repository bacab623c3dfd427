"""Knowing a source file by its MD5."""

import hashlib
from pathlib import Path

from fireds.errors import UserError


def md5_of(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def file_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def read_as_ingested(path: str, md5: str) -> bytes:
    try:
        content = Path(path).read_bytes()
    except FileNotFoundError:
        raise UserError(
            f"{path} is gone since it was ingested. If its dataset has moved, ingest it from its new place; "
            "otherwise run: fireds ingest"
        ) from None
    if md5_of(content) != md5:
        raise UserError(f"{path} has changed since it was ingested, so its boxes may not fit. Run: fireds ingest")
    return content
