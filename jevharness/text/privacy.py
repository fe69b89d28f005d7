"""What a model may keep of the logs' text, given that it is deployed and shared."""

from __future__ import annotations

from zlib import crc32

MIN_TASKS = 3
"""What fewer tasks showed is neither trusted nor stored."""


def hashed(text: str) -> int:
    return crc32(text.encode(errors="replace"))
