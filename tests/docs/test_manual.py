"""The manual's examples run, and its links lead somewhere."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.M | re.S), 1)
    if not code.startswith("# needs a GPU")  # The tests marked `gpu` make the same calls.
]


def command_for(code):
    """An example's first line may say how to start it. Otherwise it is a test, or a program on a driver."""
    if code.startswith("# ") and "torchrun" in (line := code.splitlines()[0]):
        line = line[2:].removesuffix(" example.py")
        return f"{line.replace('torchrun', 'torchrun --standalone --local-addr 127.0.0.1')} example.py"
    if re.search(r"^def test_", code, re.M):
        return "pytest -q -p no:cacheprovider example.py"
    return "symm run -- python example.py"


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path):
    if code.startswith(">>>"):
        results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(code, {}, "", None, 0))
        assert (results.failed, bool(results.attempted)) == (0, True)
        return
    (tmp_path / "example.py").write_text(code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        shlex.split(command_for(code)), cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr


def anchors(page):
    titles = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
