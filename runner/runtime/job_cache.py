"""What the jobs of one process share: opened inputs, weights, hashes and compiled programs."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

if TYPE_CHECKING:
    from runner.runtime.compiler import Compiled

T = TypeVar("T")
# How many of each kind are kept, so that memory stays flat over a long sweep.
_CAPACITIES = {"input": 4, "input summary": 64, "weights": 2, "model": 4, "files": 64, "features": 2}
_CAPACITIES |= {"stack": 32, "train step": 16, "part": 16}


class JobCache:
    def __init__(self) -> None:
        self._shelves: defaultdict[str, OrderedDict[Hashable, Any]] = defaultdict(OrderedDict)
        self.copies: dict[str, Path] = {}  # By hash: where a small input has been copied to.
        self._paid_for: WeakSet[Compiled] = WeakSet()

    def compile_cost(self, compiled: "Compiled") -> dict[str, Any]:
        """What a job paid for a program: nothing, if an earlier job compiled it."""
        if compiled in self._paid_for:
            return {"compile_ms": 0.0, "cache_hit": True}
        self._paid_for.add(compiled)
        return {"compile_ms": round(compiled.compile_ms, 3), "cache_hit": compiled.cache_hit}

    def forget_files(self) -> None:
        """Keeps compiled code alone, for a job that starts after files may have changed."""
        for kind in self._shelves.keys() - {"stack"}:
            del self._shelves[kind]

    def has(self, kind: str, key: Hashable) -> bool:
        return key in self._shelves[kind]

    def get(self, kind: str, key: Hashable, make: Callable[[], T]) -> T:
        shelf = self._shelves[kind]
        if key not in shelf:
            shelf[key] = make()
            if len(shelf) > _CAPACITIES[kind]:
                shelf.popitem(last=False)
        shelf.move_to_end(key)
        found: T = shelf[key]
        return found
