"""llama.cpp's scheduler gives Hexloom the whole graph."""

import re

import pytest

from tests.e2e.models import text_model
from tests.e2e.programs import Programs

# A node as GGML_SCHED_DEBUG=2 prints it, with names cut to 20 characters and backends to 5.
NODE = re.compile(
    r"node #\s*\d+ \(\s*(?P<op>\w+)\):\s*(?P<name>.*?) \(\s*\w+\) \[\s*(?P<backend>\w+)[^\]]*\]"
    r" use=\d+,c=(?P<computed>[01]):\s*(?P<source>\S*)"
)
# llama.cpp keeps its input tables on the host whatever the backend.
EMBEDDING_TABLES = {"token_embd.weight", "position_embd.weight"}


@pytest.mark.parametrize("flash_attention", ["on", "off"])
@pytest.mark.parametrize("weight_type", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_only_the_embedding_lookup_falls_to_the_cpu_backend(
    hexloom: Programs, weight_type: str, flash_attention: str
) -> None:
    options = ["-no-cnv", "-fa", flash_attention, "-v", "--no-log-prefix", "--no-log-timestamps"]
    traced = hexloom.with_settings(GGML_SCHED_DEBUG="2")
    log = traced.complete(text_model(weight_type), "The loom weaves", 2, *options).stderr

    nodes = list(NODE.finditer(log))
    assert len(nodes) == log.count("node #")
    ours = {node["op"] for node in nodes if node["backend"] == hexloom.device}
    assert {"MUL_MAT", "FLASH_ATTN" if flash_attention == "on" else "SOFT_MAX"} <= ours
    strays = {
        (node["op"], node["name"])
        for node in nodes
        if node["backend"] != hexloom.device
        and node["computed"] == "1"
        and not (node["op"] == "GET_ROWS" and node["source"] in EMBEDDING_TABLES)
    }
    assert not strays
