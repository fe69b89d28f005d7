"""Tool results as data: JSON, YAML or Python literals."""

from __future__ import annotations

import re
from typing import Any

import orjson
import yaml

MAX_DEPTH = 16
MAX_YAML = 32_000

_LOOKS_LIKE_YAML = re.compile(r"[\[{]|- |[\w.-]{1,40}:\s")
# The loader written in C is missing from some builds of PyYAML.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse_document(text: str) -> Any:
    """The structure in a tool result, or the text itself if it has none."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    if len(text) <= MAX_YAML and _LOOKS_LIKE_YAML.match(text):
        try:
            return _parse_yaml(text)
        except (yaml.YAMLError, UnicodeError):
            pass
    return text


def _parse_yaml(text: str) -> Any:
    """Built from events, because the text is untrusted: `yaml.load` expands aliases and recurses without limit."""
    stack: list[list[Any]] = [[]]
    for event in yaml.parse(text, Loader=_LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append([])
            if len(stack) > MAX_DEPTH:
                return text
        elif isinstance(event, yaml.CollectionEndEvent):
            items = stack.pop()
            is_mapping = isinstance(event, yaml.MappingEndEvent)
            stack[-1].append(dict(zip(map(str, items[::2]), items[1::2], strict=True)) if is_mapping else items)
        elif isinstance(event, yaml.NodeEvent):
            stack[-1].append(getattr(event, "value", None))
    return stack[0][0] if stack[0] else text
