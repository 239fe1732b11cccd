import csv
import json
import re
import shlex
import tomllib
from itertools import islice
from pathlib import Path

import pytest
from support.product import command

from streamdet.config.load import load_config, parse_config

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs" / "examples.md"
PAGES = [ROOT / "README.md", *sorted({*(ROOT / "docs").glob("*.md")} - {EXAMPLES})]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in pages for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", blocks("python"), ids=len)
def test_python_examples_hold(code):
    assert "assert" in code
    exec(code, {})


def test_the_page_of_examples_runs(tmp_path, monkeypatch, broker):
    test_commands_run(EXAMPLES, tmp_path)
    with (tmp_path / "demo" / "payments.csv").open() as file:
        rows = [json.dumps(row).encode() for row in islice(csv.DictReader(file), 16_000)]
    broker.produce(broker.topic(name="payments"), rows)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KAFKA_BROKERS", broker.address)
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path))
    for code in blocks("python", [EXAMPLES]):
        test_python_examples_hold(code)
    assert (tmp_path / "alerts.png").stat().st_size > 10_000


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
