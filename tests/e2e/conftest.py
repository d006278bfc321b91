import pytest

from tests.e2e.models import WITHOUT_INSTRUCTED, follows_instructions, text_model_name
from tests.e2e.programs import Programs


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if text_model_name.cache_info().currsize and not follows_instructions():
        terminalreporter.write_line(WITHOUT_INSTRUCTED, yellow=True)


@pytest.fixture(scope="session")
def stock() -> Programs:
    return Programs("CPU")


@pytest.fixture(scope="session")
def hexloom() -> Programs:
    """Stock programs with the plug-in. They would carry on without it, so look for it first."""
    programs = Programs("LOOM0", {"HEXLOOM_TARGET": "cpu"})
    listing = programs.run("llama-completion", "--list-devices")
    assert f"{programs.device}:" in listing.stdout, listing.stderr
    return programs
