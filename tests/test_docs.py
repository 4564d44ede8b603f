"""Every page's code blocks are run, in order, in an empty folder."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from permea.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_command(line):
    """A `permea` command, with perhaps `> file` and `# exits N` after it."""
    program, *words = shlex.split(line, comments=True)
    assert program == "permea"
    redirected = ">" in words
    outcome = CliRunner().invoke(app, words[:-2] if redirected else words, catch_exceptions=False)
    status = re.search(r"#.*exits (\d)", line)
    assert outcome.exit_code == (int(status[1]) if status else 0), f"{line}\n{outcome.output}"
    if redirected:
        Path(words[-1]).write_text(outcome.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(line)
        elif language in ("toml", "csv"):
            title, _, content = text.partition("\n")
            assert re.fullmatch(r"# [\w/.-]+\.\w+", title), (
                f"{page.name}: a block that names no file: {title}"
            )
            Path(title[2:]).parent.mkdir(exist_ok=True)
            Path(title[2:]).write_text(content, encoding="utf-8")
        else:
            assert language in ("text", "console")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        assert (page.parent / target).exists(), target
