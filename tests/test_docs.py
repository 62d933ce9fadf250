"""Each page's examples run, in order, in one scratch folder. The tutorials share theirs.

A block titled with a file name is written there, `python` and `sh` blocks are run, and any other
`yaml` block must be a valid part of a configuration. `console` and `text` blocks are only shown.
What a block starts with `&` runs until the page ends.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from antimode import Config
from docs import generate
from tests.servers.server import program

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TUTORIALS = [DOCS / f"start/{name}.md" for name in ("demo", "application", "rollout", "alert")]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-eo", "pipefail", "-c"]}
NOT_EVERYWHERE = re.compile(r"\b(?:curl|git)\b")


def name_of(page):
    return "tutorials" if page == TUTORIALS else str(page.relative_to(ROOT))


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [TUTORIALS, *(page for page in PAGES if page not in TUTORIALS)], ids=name_of
)
def test_examples_run(page, tmp_path):
    # A port of its own keeps the examples away from a service that the developer is running.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "ANTIMODE_PORT": port,
        "ANTIMODE_URL": f"http://127.0.0.1:{port}",
    }
    source = "".join(part.read_text() for part in (page if page == TUTORIALS else [page]))
    blocks = BLOCK.findall(source.replace(":8347", f":{port}"))
    for script in (text for language, title, text in blocks if language == "sh" and not title):
        for name in ("bash", *NOT_EVERYWHERE.findall(script)):
            program(name)
    log = tmp_path / "output.log"
    with log.open("a") as output, ExitStack() as running:
        streams = {"stdout": output, "stderr": output, "start_new_session": True}
        for language, title, text in blocks:
            if title:
                (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / title).write_text(text)
            elif language == "yaml":
                part = YAML(typ="safe").load(text)
                Config.parse({"rubric": {"correct": {"type": "match"}}} | part, tmp_path)
            elif language == "json":
                json.loads(text)
            elif language in RUNNERS:
                block = subprocess.Popen(
                    [*RUNNERS[language], text], cwd=tmp_path, env=env, **streams
                )
                running.callback(end_group, block)
                with suppress(subprocess.TimeoutExpired):
                    block.wait(300)
                assert block.returncode == 0, f"{text}\n{log.read_text()[-4000:]}"
            else:
                assert language in ("console", "text"), f"nothing runs a `{language}` block"


def links_in(page):
    prose = BLOCK.sub("", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"], ids=name_of
)
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_in(page)
        if not path.exists() or (anchor and anchor not in anchors_in(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(PAGES[1:]) - {path for path, _ in links_in(index)} == {index}


def test_the_generated_reference_is_fresh():
    for path, text in generate.pages().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_commands_shown_exist_with_their_options():
    """`console` blocks and prose are not run, and would otherwise outlive a renamed option."""
    options = {
        path: {name for p in command.params for name in (*p.opts, *p.secondary_opts)}
        for path, command in generate.every_command().items()
    }
    for page in PAGES:
        for line in re.findall(r"(?:^|\$ |`)(antimode [a-z][^`|#\n]*)", page.read_text(), re.M):
            known = [names for path, names in options.items() if f"{line} ".startswith(f"{path} ")]
            assert known, f"{name_of(page)}: {line}"
            assert set(re.findall(r" (--[\w-]+)", line)) <= known[0], f"{name_of(page)}: {line}"
