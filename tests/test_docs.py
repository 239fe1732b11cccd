import re
import shlex
import tomllib
from pathlib import Path

import pytest
from support.product import command

from streamdet.config.load import load_config, parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in pages for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", blocks("python"), ids=len)
def test_python_examples_hold(code):
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("text", blocks("toml"), ids=len)
def test_config_examples_load(text):
    assert parse_config(tomllib.loads(text)).features


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda p: p.stem)
def test_sample_configs_load(path):
    assert load_config(path).distance


def commands(page):
    """A page's commands build on each other."""
    scripts = (script for script in blocks("sh", [page]) if script.startswith("streamdet"))
    return [line for script in scripts for line in script.splitlines()]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.stem)
def test_commands_run(page, tmp_path):
    for line in commands(page):
        result = command(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
