"""Attention keys and values of prompts that were read before, in blocks, so that a shared opening is held once."""

from __future__ import annotations

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

BLOCK = 16


class Block(NamedTuple):
    """Each is a tensor of layers by heads by tokens by width."""

    keys: Any
    values: Any

    @property
    def size(self) -> int:
        return int(self.keys.nbytes + self.values.nbytes)


def block_names(tokens: Sequence[int]) -> list[bytes]:
    """Each stands for all the tokens up to its block's end. The last token is in none: it has to be read."""
    names = []
    running = blake2b(digest_size=16)
    for start in range(0, len(tokens) - BLOCK, BLOCK):
        running.update(array("l", tokens[start : start + BLOCK]))
        names.append(running.digest())
    return names


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self._blocks: OrderedDict[bytes, Block] = OrderedDict()
        self._free = max_bytes

    def find(self, names: Sequence[bytes]) -> list[Block]:
        known = next((number for number, name in enumerate(names) if name not in self._blocks), len(names))
        return [self._blocks[name] for name in names[:known]]

    def keep(self, names: Sequence[bytes], blocks: Sequence[Block]) -> None:
        # Backwards, so that a block is dropped before those that it follows.
        for name, block in zip(reversed(names), reversed(blocks), strict=True):
            if name not in self._blocks:
                self._blocks[name] = block
                self._free -= block.size
            self._blocks.move_to_end(name)
        while self._free < 0:
            self._free += self._blocks.popitem(last=False)[1].size

    def clear(self) -> None:
        self._free += sum(block.size for block in self._blocks.values())
        self._blocks.clear()
