"""Short, stable names for content."""

import hashlib

import orjson


def fingerprint(value: object) -> str:
    """The same 13 hexadecimal digits for the same JSON-like value, on any machine.

    Thirteen digits are 52 bits, so as a number a fingerprint survives any JSON reader.
    """
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:13]


def image_id(source: str, relative_path: str) -> str:
    """An id that survives moving the source or ingesting it again."""
    return fingerprint([source, relative_path])
