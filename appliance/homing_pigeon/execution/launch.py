"""A process tree together with the pipes that its output comes through."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Generic, TypeVar

from homing_pigeon.execution.process import ProcessTree

Tree = TypeVar("Tree", bound=ProcessTree, covariant=True)


@dataclass(frozen=True)
class PipedProcess(Generic[Tree]):
    tree: Tree
    stdout: int
    stderr: int

    def close(self) -> None:
        os.close(self.stdout)
        os.close(self.stderr)


def launch(start: Callable[[int, int], Tree]) -> PipedProcess[Tree]:
    """`start` is given the ends that the tree writes to."""
    with ExitStack() as theirs, ExitStack() as ours_if_it_fails:
        readers, writers = [], []
        for _ in ("stdout", "stderr"):
            reader, writer = os.pipe()
            ours_if_it_fails.callback(os.close, reader)
            theirs.callback(os.close, writer)
            readers.append(reader)
            writers.append(writer)
        tree = start(*writers)
        ours_if_it_fails.pop_all()
    return PipedProcess(tree, *readers)
