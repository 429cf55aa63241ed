"""A read-only sequence whose items are computed on access."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LazySequence[Item](Sequence[Item]):
    """A sequence that calls `get_item(index)` on every access, and stores no item."""

    length: int
    get_item: Callable[[int], Item]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.get_item(range(self.length)[index])

    def __iter__(self) -> Iterator[Item]:
        return map(self.get_item, range(self.length))


def select_items[Item](items: Sequence[Item], indices: Sequence[int]) -> LazySequence[Item]:
    """Select some items of a sequence, without accessing them.

    Args:
        items: A possibly lazy sequence.
        indices: The index of each selected item.
    """
    return LazySequence(len(indices), lambda index: items[indices[index]])
