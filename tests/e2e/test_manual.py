"""The manual against the sources. These tests need no build."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from bench.stock import ROOT

DOCS = ROOT / "docs"
PRODUCT = ("src", "tools", "python", "scripts", "cmake", "bench")
NAME = r"(HEXLOOM_[A-Z0-9_]*[A-Z0-9])\b"
# A whole string in C++ or Python, which a macro or a CMake variable is not, or a shell's expansion.
QUOTED = re.compile(rf'"{NAME}"')
EXPANDED = re.compile(rf"\$\{{?{NAME}")
# The tests set many variables, some of them misspelt on purpose. This finds those that they read.
READ_BY_A_TEST = re.compile(rf'(?:getenv\(|from_environment\(|environ\.get\(|environ\[)\s*"{NAME}"')
CODE_BLOCK = re.compile(r"^```.*?^```|(?<=\n\n)(?: {4}[^\n]*\n)+", re.MULTILINE | re.DOTALL)


def found_in(folders: tuple[str, ...], suffixes: set[str], pattern: re.Pattern[str]) -> set[str]:
    return {
        name
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix in suffixes
        for name in pattern.findall(path.read_text())
    }


def prefixed(pattern: str, path: Path) -> list[str]:
    return [f"HEXLOOM_{name}" for name in re.findall(pattern, path.read_text(), re.MULTILINE)]


def test_the_manual_has_every_environment_variable_and_no_other() -> None:
    table = prefixed(r'^    \{"([A-Z0-9_]+)",', ROOT / "src/host/options/option_table.cpp")
    rows = prefixed(r"^\| `([A-Z0-9_]+)` \|", DOCS / "options.md")
    assert table
    assert Counter(rows) == Counter(table)

    sources = {".cpp", ".h", ".py"}
    product = found_in(PRODUCT, sources, QUOTED) | found_in(("scripts",), {"", ".sh"}, EXPANDED)
    tests = found_in(("tests",), sources, READ_BY_A_TEST)
    in_options = {*rows, *re.findall(NAME, (DOCS / "options.md").read_text())}
    in_testing = set(re.findall(NAME, (DOCS / "testing.md").read_text()))
    assert product - in_options == set(), "options.md lacks these"
    assert tests - in_options - in_testing == set(), "testing.md lacks these"
    assert in_options - set(table) - product - tests == set(), "nothing reads these"


def prose(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"^#+ +(.*\S)", prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def relative_links(page: Path) -> list[str]:
    links = re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [link for link in links if not re.match(r"[a-z]+:", link)]


def leads_somewhere(page: Path, link: str) -> bool:
    file, _, anchor = unquote(link).partition("#")
    target = page.parent / file if file else page
    if not anchor:
        return target.exists()
    return target.is_file() and anchor in anchors(target)


def test_every_relative_link_leads_to_a_file_and_a_heading() -> None:
    pages = list(ROOT.glob("*.md"))
    for folder in (*PRODUCT, "docs", "examples", "tests"):
        pages += (ROOT / folder).rglob("*.md")
    links = [(page, link) for page in pages for link in relative_links(page)]
    assert links
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page, link in links
        if not leads_somewhere(page, link)
    ]
    assert broken == []
