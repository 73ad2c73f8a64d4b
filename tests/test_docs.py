"""The manual's Python blocks run, and its links resolve."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Commands that a page runs before its Python blocks.
SETUP_COMMANDS = {"training.md": ["train", "dataset=wine.csv", "classifiers=rf", "compare=false"]}


def extract_python(page):
    blocks = FENCED.findall(page.read_text(encoding="utf-8"))
    return "\n".join(code for language, code in blocks if language == "python")


def extract_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*filter(extract_python, MANUAL)], ids=lambda page: page.name)
def test_a_page_s_python_runs_from_top_to_bottom(page, workspace):
    if page.name in SETUP_COMMANDS:
        workspace.run(*SETUP_COMMANDS[page.name])
    program = f"import os; os.environ['KERAS_BACKEND'] = 'jax'\n{extract_python(page)}"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_every_link_resolves_to_a_file_and_anchor():
    broken = []
    for page in [*MANUAL, ROOT / "CHANGELOG.md", *ROOT.glob("projects/**/README.md")]:
        text = FENCED.sub("", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in extract_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
