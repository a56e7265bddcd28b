"""A small real chat model, served by llama.cpp. At temperature 0 it can call a tool."""

import http.client
import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from tests.servers.process import (
    HOST,
    TOOLS,
    NotInstalled,
    end,
    find_program,
    free_port,
    wait_until_ready,
)

WEIGHTS = TOOLS / "model" / "model.gguf"
TEMPLATE = Path(__file__).with_name("tools.jinja")


class LocalModel:
    """Runs inside `with`. Raises NotInstalled when the server or the weights are missing."""

    # The ollama provider speaks the Chat Completions API, which llama-server offers too.
    name = "ollama:smollm2"

    def __init__(self) -> None:
        self._program = find_program("llama-server", TOOLS / "llama" / "bin", None)
        if not WEIGHTS.exists():
            raise NotInstalled("the local model is not installed; `make servers` installs it")
        self.port = free_port()
        self.environment = {"OLLAMA_BASE_URL": f"http://{HOST}:{self.port}/v1"}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            log = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="wakeful-llama-"))
            process = subprocess.Popen(
                self._command(),
                # Threads that spin while they wait would fight the other tests for the cores.
                env={"PATH": os.defpath, "OMP_WAIT_POLICY": "passive"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            cleanup.callback(end, process, signal.SIGKILL)
            wait_until_ready(process, self._is_ready, Path(log.name))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _command(self) -> list[str | Path]:
        return [
            self._program,
            *("--host", HOST, "--port", str(self.port)),
            *("--model", WEIGHTS, "--jinja", "--chat-template-file", TEMPLATE),
            *("--ctx-size", "4096", "--parallel", "1", "--threads", "2"),
            # For requests that set neither: the same reply each time, and an end to a rambling one.
            *("--temp", "0", "--n-predict", "256"),
        ]

    def _is_ready(self) -> bool:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == http.client.OK
            except OSError:
                return False
