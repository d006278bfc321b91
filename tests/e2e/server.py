"""Stock llama-server on loopback."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench.stock import STOCK_BIN, environment
from tests.e2e.programs import HANG_SECONDS, Programs

LOG_LAG_SECONDS = 60


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    log: Path

    def connect(self) -> "closing[HTTPConnection]":
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=HANG_SECONDS))

    def ask(self, path: str, **body: object) -> tuple[int, Any]:
        with self.connect() as connection:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            return response.status, json.load(response)

    def post(self, path: str, **body: object) -> Any:
        status, answer = self.ask(path, **body)
        assert status == 200, answer
        return answer

    def log_with(self, text: str) -> str:
        """Waits for `text`, since the server writes its log on a thread that lags its answers."""
        deadline = time.monotonic() + LOG_LAG_SECONDS
        while text not in (log := self.log.read_text(errors="replace")):
            assert time.monotonic() < deadline, log[-4000:]
            time.sleep(0.05)
        return log

    def is_ready(self) -> bool:
        with suppress(ConnectionError), self.connect() as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False


@contextmanager
def llama_server(
    programs: Programs, model: Path, folder: Path, options: str, *, prompt_cache: bool = False
) -> Iterator[Server]:
    """Its log and its saved slots go to `folder`. It must still be running at the end."""
    options = options if prompt_cache else f"--cache-ram 0 {options}"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [STOCK_BIN / "llama-server", "-m", model, "--slot-save-path", folder]
    log = folder / f"server-{port}.log"
    with log.open("w") as out:
        process = subprocess.Popen(
            [
                *map(str, command),
                *f"--host 127.0.0.1 --port {port} {options}".split(),
            ],
            env=environment(plugin=programs.device != "CPU", **programs.settings),
            stdout=out,
            stderr=out,
        )
    try:
        started = Server(port, process.pid, log)
        deadline = time.monotonic() + HANG_SECONDS
        while not started.is_ready():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield started
        assert process.poll() is None, log.read_text()[-4000:]
    finally:
        process.kill()
        process.wait()
