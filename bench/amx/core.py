"""A model of one Sapphire Rapids core's pipeline, for a stream of instructions and addresses.

llvm-mca has no figures for tile instructions, and knows nothing of caches. Here instructions are
allocated and retired in order, and execute once their operands and a port are free. Every branch
is predicted, and the hardware prefetches nothing.
"""

import heapq
from collections import defaultdict, deque
from dataclasses import dataclass

from bench.amx.listing import Instruction, Port

# Table 20-2 of Intel's Optimization Reference Manual, as github.com/Shash0watt/amx-for-gem5 quotes
# it beside timings of its own. Those also show that sums pass from product to product in 16 cycles.
LOADS_A_CYCLE = 2  # of 64 bytes, so a tile of 16 rows takes 8 cycles. One store commits in a cycle
TILE_LOAD_LATENCY = 45
PRODUCT_CYCLES, PRODUCT_LATENCY = 16, 52
# LLVM 19's model of the core.
WIDTH = 6
REORDER_BUFFER = 512
LOAD_LATENCY, VECTOR_LOAD_LATENCY = 5, 8
SCALAR_PORTS = 3  # those that 512-bit arithmetic leaves
# Golden Cove's caches and queues, as they are commonly reported and set in simulators of it.
L1_SETS, L1_WAYS, LINE = 64, 12, 64
FILL_BUFFERS = 16
L2_LATENCY = 16
L2_BYTES_A_CYCLE = 48
SCHEDULER, LOAD_SCHEDULER, STORE_BUFFER = 97, 70, 112
# A Xeon on which Hexloom ran read 31 GB a second, and made 3,300 G multiply-adds at 1,024 a cycle.
MEMORY_BYTES_A_CYCLE = 31 / (3300 / 1024)


@dataclass(frozen=True)
class Executed:
    instruction: Instruction
    address: int
    stride: int  # of a tile's rows
    rows: int


class Queue:
    """So many entries, each of which is held until a given time."""

    def __init__(self, entries: int) -> None:
        self.free = [0.0] * entries

    def hold_until(self, time: float) -> None:
        heapq.heapreplace(self.free, time)


class Core:
    def __init__(self, in_memory: range, *, renames_tiles: bool) -> None:
        """Those addresses start in memory, and all others in the second-level cache.

        Intel does not say whether tiles are renamed. If not, a tile is taken to be overwritten only
        when every instruction that used it is complete, which is the worst that could be.
        """
        self.in_memory = in_memory
        self.renames_tiles = renames_tiles
        self.allocated = self.retired = self.committed = self.l2_free = self.unit_free = 0.0
        self.in_flight = deque([0.0] * REORDER_BUFFER, REORDER_BUFFER)
        self.scheduler, self.load_scheduler = Queue(SCHEDULER), Queue(LOAD_SCHEDULER)
        self.store_buffer, self.fill_buffers = Queue(STORE_BUFFER), Queue(FILL_BUFFERS)
        self.busy: dict[object, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        self.ready: dict[str, float] = defaultdict(float)  # of registers
        self.last_use: dict[str, float] = defaultdict(float)  # of tiles
        self.forwarded: dict[int, float] = {}  # when a store's data can be, by address
        self.written: dict[int, float] = {}  # when a line's last store commits
        self.l1: list[dict[int, float]] = [{} for _ in range(L1_SETS)]  # the oldest line first
        self.fetched: dict[int, float] = {}  # when a line came from memory

    def _allocate(self, *queues: Queue) -> float:
        self.allocated = max(
            self.allocated + 1 / WIDTH, self.in_flight[0], *(queue.free[0] for queue in queues)
        )
        return self.allocated

    def _retire(self, done: float) -> None:
        self.retired = max(self.retired, done)
        self.in_flight.append(self.retired)

    def _issue(self, port: Port | None, ready: float) -> int:
        """Takes the first cycle in which the port, or else a load port, is free."""
        cycle = int(ready)
        one = port in (Port.SHIFT, Port.SHUFFLE)
        own, shared = self.busy[port], self.busy[Port.VECTOR if one else port]
        most = LOADS_A_CYCLE if port is None else SCALAR_PORTS if port is Port.SCALAR else 2
        while shared[cycle] >= most or (one and own[cycle]):
            cycle += 1
        shared[cycle] += 1
        own[cycle] += one
        return cycle

    def _fetch(self, line: int, asked: float) -> float:
        """Brings a line to the second-level cache. Returns when the request leaves the core."""
        if line * LINE not in self.in_memory or line in self.fetched:
            return asked
        start = max(asked, self.fill_buffers.free[0])
        self.fetched[line] = start + FILL_BUFFERS * LINE / MEMORY_BYTES_A_CYCLE
        self.fill_buffers.hold_until(self.fetched[line])
        return start

    def _line(self, address: int, asked: float) -> float:
        """When a line is in the first-level cache."""
        line = address // LINE
        ways = self.l1[line % L1_SETS]
        there = ways.pop(line, None)
        if there is None:
            start = max(self._fetch(line, asked), self.fill_buffers.free[0])
            self.fill_buffers.hold_until(start + L2_LATENCY)
            self.l2_free = max(start + L2_LATENCY, self.l2_free + LINE / L2_BYTES_A_CYCLE)
            there = max(self.l2_free, self.fetched.get(line, 0))
            if len(ways) == L1_WAYS:
                del ways[next(iter(ways))]
        ways[line] = there
        return max(there, asked)

    def _load(self, address: int, ready: float) -> float:
        issued = self._issue(None, ready)
        self.load_scheduler.hold_until(issued)
        return self._line(address, issued)

    def _store(self, address: int, known: float, data: float) -> None:
        self._retire(max(known, data) + 1)
        self.committed = max(self.committed + 1, self.retired, self._line(address, known))
        self.store_buffer.hold_until(self.committed)
        self.forwarded[address], self.written[address // LINE] = data, self.committed

    def _on_tiles(self, step: Executed, known: float) -> None:
        """A load or a store is one micro-operation for each row."""
        instruction = step.instruction
        operands = max((self.ready[tile] for tile in instruction.reads), default=0)
        result = instruction.writes or ""
        free = 0 if self.renames_tiles else self.last_use[result]
        done = usable = 0.0
        if instruction.name.startswith("tdp"):
            # Sums go from one product to the next without the whole latency.
            *factors, sums = instruction.reads
            start = max(self._allocate(self.scheduler), self.unit_free, self.ready[f"{sums} sums"])
            start = max(start, *(self.ready[tile] for tile in factors))
            self.scheduler.hold_until(start)
            self.unit_free = usable = start + PRODUCT_CYCLES
            self._retire(done := start + PRODUCT_LATENCY)
        elif instruction.name == "tilezero":
            self._retire(done := max(self._allocate(), free))
        elif instruction.stores:
            for row in range(step.rows):
                start = max(self._allocate(self.store_buffer), known)
                done = max(done, start, operands) + 1
                self._store(step.address + row * step.stride, start, done)
        else:
            for address in range(step.address, step.address + step.rows * step.stride, step.stride):
                # No store is forwarded to a tile.
                stored = self.written.get(address // LINE, 0)
                start = max(self._allocate(self.load_scheduler), known, free, stored)
                done = max(done, self._load(address, start))
                self._retire(done)
            self._retire(done := done + TILE_LOAD_LATENCY - 16 / LOADS_A_CYCLE)
        self.ready[result], self.ready[f"{result} sums"] = done, usable or done
        for tile in (*instruction.reads, result):
            self.last_use[tile] = max(self.last_use[tile], done)

    def execute(self, step: Executed) -> None:
        instruction, ready = step.instruction, self.ready
        known = max([ready[name] for name in instruction.address_reads], default=0)
        if instruction.name.startswith(("tile", "tdp")):
            self._on_tiles(step, known)
            return
        if instruction.name.startswith("prefetch"):
            issued = self._issue(None, max(self._allocate(self.load_scheduler), known))
            left = self._fetch(step.address // LINE, issued)
            self.load_scheduler.hold_until(left)
            self._retire(left)
            return
        queues = [self.scheduler] * bool(instruction.operations)
        queues += [self.load_scheduler] * instruction.loads
        done = known = max(
            self._allocate(*queues, *[self.store_buffer] * instruction.stores), known
        )
        if instruction.loads:
            done = max(self._load(step.address, known), self.forwarded.get(step.address, 0))
            done += VECTOR_LOAD_LATENCY if instruction.name[0] == "v" else LOAD_LATENCY
        done = max([done, *[ready[name] for name in instruction.reads]])
        for _ in range(instruction.operations):
            done = self._issue(instruction.port, done)
            self.scheduler.hold_until(done)
            done += instruction.latency / instruction.operations
        if instruction.writes:
            ready[instruction.writes] = done
        if instruction.stores:
            self._store(step.address, known, done)
        else:
            self._retire(done)
