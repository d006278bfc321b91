"""Stock ggml-rpc-server on loopback, with or without the plug-in."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.stock import STOCK_BIN, environment

LOOPBACK = "127.0.0.1"
# Without it, a tensor split over two servers opens a port on every interface.
NO_COMM = {"GGML_RPC_NO_COMM": "1"}
START_SECONDS = 120


def _listens(port: int) -> bool:
    """Asks the kernel, since the server would take a probe for a client."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


@contextmanager
def serve(device: str, threads: int, log: Path, **settings: str) -> Iterator[str]:
    """Yields the endpoint of a server of one device."""
    with socket.socket() as free:
        free.bind((LOOPBACK, 0))
        port = free.getsockname()[1]
    options = ["-H", LOOPBACK, "-p", str(port), "-d", device, "-t", str(threads)]
    with log.open("w") as out:
        server = subprocess.Popen(
            [STOCK_BIN / "ggml-rpc-server", *options],
            env=environment(plugin=device != "CPU", **NO_COMM, **settings),
            stdout=out,
            stderr=out,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the RPC server did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield f"{LOOPBACK}:{port}"
    finally:
        server.kill()
        server.wait()
