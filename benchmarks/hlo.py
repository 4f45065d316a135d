"""Counting the work in XLA's optimised program for a GPU, from its text."""

import math
import re
from typing import NamedTuple

_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_NO_KERNEL |= {"partition-id", "after-all", "opt-barrier"}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*)")
_CALLED = re.compile(r"(?:body|to_apply|true_computation)=%[\w.-]+|branch_computations=\{.*?\}")
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    rest: str

    @property
    def operands(self) -> list[str]:
        return _NAME.findall(self.rest.partition(")")[0])


class Work(NamedTuple):
    launches: int
    bytes: int  # read and written
    waits: int  # of the host, for a decision on the device


class Program:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, list[Instruction]] = {}
        for line in text.splitlines():
            if head := re.match(r"(ENTRY )?%([\w.-]+) .*\{$", line):
                body = self.computations[head[2]] = []
                if head[1]:
                    self.entry = head[2]
            elif found := _INSTRUCTION.match(line):
                body.append(Instruction(*found.groups()))

    def work(self, name: str | None = None) -> Work:
        """One pass. A loop of unknown length counts once, and a branch as its costliest arm."""
        body = self.computations[name or self.entry]
        sizes = {step.name: _size(step.shape) for step in body}
        launches = moved = waits = 0
        for step in body:
            if step.operation in ("while", "conditional", "call"):
                trips = re.search(r'known_trip_count":\{"n":"(\d+)"', step.rest)
                times = int(trips[1]) if trips else 1
                inner = max(map(self.work, _NAME.findall(_CALLED.findall(step.rest)[0])))
                launches += times * inner.launches
                moved += times * inner.bytes
                waits += times * inner.waits + (step.operation != "call" and not trips)
            elif step.operation not in _NO_KERNEL:
                launches, moved = launches + 1, moved + self._traffic(step, sizes)
        return Work(launches, moved, waits)

    def _traffic(self, kernel: Instruction, outer_sizes: dict[str, int]) -> int:
        """Of a buffer that is only sliced, or updated in place, that part counts."""
        fused = re.search(r"calls=%([\w.-]+)", kernel.rest)
        if not fused:  # a library call's last result is its workspace
            written = _size(re.sub(r", s8\[.*", "", kernel.shape))
            return written + sum(outer_sizes.get(name, 0) for name in kernel.operands)
        body = self.computations[fused[1]]
        sizes = {step.name: _size(step.shape) for step in body}

        def read_by(user: Instruction, name: str) -> int:
            if user.operation == "bitcast":
                return read(user.name)
            if user.operands[0] == name and user.operation == "dynamic-update-slice":
                return 0
            sliced = user.operation in ("slice", "dynamic-slice", "gather")
            return sizes[user.name if sliced and user.operands[0] == name else name]

        def read(name: str) -> int:
            users = [step for step in body if name in step.operands]
            return min(sum(read_by(user, name) for user in users), sizes[name])

        updates = [step for step in body if step.operation == "dynamic-update-slice"]
        untouched = sum(sizes[step.name] - sizes[step.operands[1]] for step in updates)
        written = max(_size(kernel.shape) - untouched, 0)
        return written + sum(read(step.name) for step in body if step.operation == "parameter")


def _size(shape: str) -> int:
    """In bytes."""
    return sum(
        max(int(bits or 8) // 8, 1) * math.prod(map(int, re.findall(r"\d+", axes)))
        for bits, axes in re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    )
