import re
import shlex
import tomllib
from pathlib import Path

import pytest
from support import command

from streamdet.pipeline.config_file import parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", blocks("python"), ids=len)
def test_python_examples_hold(code):
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("text", blocks("toml"), ids=len)
def test_config_examples_load(text):
    assert parse_config(tomllib.loads(text)).features


@pytest.mark.parametrize("script", [b for b in blocks("sh") if b.startswith("streamdet")], ids=len)
def test_commands_run(script, tmp_path):
    for line in script.splitlines():
        result = command(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
