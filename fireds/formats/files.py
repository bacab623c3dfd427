"""Reading label files within limits, and the values that every format has."""

import gc
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import isfinite
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lxml.etree import XMLParser, _Element

MEGABYTE = 1 << 20
MAX_NAMES_BYTES = MEGABYTE
MAX_LABEL_BYTES = 8 * MEGABYTE  # One image's YOLO or VOC file.
MAX_LABELME_BYTES = 64 * MEGABYTE  # It may hold the picture.
MAX_LIST_BYTES = 64 * MEGABYTE
MAX_DOCUMENT_BYTES = 256 * MEGABYTE  # COCO and CVAT.

_CHUNK_BYTES = 1 << 16
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)

# What reading a value of the wrong type or shape out of a parsed file raises.
MALFORMED = (ValueError, TypeError, LookupError, OverflowError)

# What ends a line, or cannot be in XML or UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class UnreadableFileError(Exception):
    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Labels are millions of small objects that all stay alive; the collector would go over them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_bytes(path: str, limit: int) -> bytes:
    try:
        # A file object costs more than reading a small label file does.
        file = os.open(path, _READ_ONLY)
        try:
            parts = [os.read(file, _CHUNK_BYTES)]
            if len(parts[0]) == _CHUNK_BYTES and os.fstat(file).st_size > limit:
                raise UnreadableFileError(f"it is larger than the limit of {limit // MEGABYTE} MB")
            while parts[-1]:
                parts.append(os.read(file, _CHUNK_BYTES))
            return b"".join(parts)
        finally:
            os.close(file)
    except OSError as error:
        raise UnreadableFileError(error.strerror or str(error)) from error


def read_text(path: str, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise UnreadableFileError("it is not UTF-8 text; save it as UTF-8") from error


def read_json(path: str, limit: int) -> Any:
    # The standard parser takes the NaN that Python scripts write, so one such box does not cost the whole file.
    try:
        return json.loads(read_bytes(path, limit))
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(f"it is not valid JSON ({error})", getattr(error, "lineno", None)) from error


def read_xml(path: str, limit: int) -> "_Element":
    from lxml import etree

    try:
        root = etree.fromstring(read_bytes(path, limit).lstrip(), _xml_parser())
    except etree.XMLSyntaxError as error:
        raise UnreadableFileError(f"it is not valid XML ({error.msg})", error.lineno) from error
    definitions = root.getroottree().docinfo.internalDTD
    if definitions is not None and definitions.entities():
        raise UnreadableFileError("it defines XML entities, which fireds does not expand")
    return root


@cache
def _xml_parser() -> "XMLParser":
    from lxml import etree

    return etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)


def numbers(values: Iterable[Any]) -> list[float]:
    """Finite numbers from numbers or text, which may have decimal commas."""
    parsed = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
    if not isfinite(sum(parsed)):
        raise ValueError("not a finite number")
    return parsed


def extent(coordinates: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around x, y, x, y..."""
    if len(coordinates) % 2:
        raise ValueError("an x has no y")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    try:
        width, height = numbers((width, height))
    except MALFORMED:
        return None
    return (width, height) if 1 <= width < 1e7 and 1 <= height < 1e7 else None


def one_line(text: str) -> str:
    """Text that every format can hold."""
    return UNPRINTABLE.sub(" ", text).strip()


def clean_name(value: Any) -> str:
    if isinstance(value, str | int | float) and (name := one_line(str(value))):
        return name
    raise ValueError("no name")
