"""The files of deploy/, run where they can be and otherwise validated."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from support.product import strict_json
from support.prometheus import scraping

from streamdet.config.endpoints import check_addresses
from streamdet.config.load import parse_config

DEPLOY = Path(__file__).parents[1] / "deploy"
BIN = Path(sys.executable).parent


def succeeds(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def promtool(*arguments):
    return pytest.param(["promtool", *arguments], marks=pytest.mark.needs("promtool"))


@pytest.mark.parametrize(
    "check",
    [
        promtool("test", "rules", "prometheus/rules_test.yaml"),
        promtool("check", "config", "prometheus/prometheus.yml"),
        [BIN / "check-jsonschema", "--builtin-schema", "vendor.compose-spec", "compose.yaml"],
        [BIN / "kubernetes-validate", "--strict", "kubernetes/streamdet.yaml"],
    ],
    ids=["rules", "prometheus", "compose", "kubernetes"],
)
def test_validators_pass(check):
    assert "ERROR" not in succeeds(*check, cwd=DEPLOY).stdout


@pytest.mark.needs("systemd-analyze")
def test_the_systemd_unit_verifies(tmp_path):
    unit = (DEPLOY / "systemd" / "streamdet.service").read_text()
    unit = unit.replace("/opt/streamdet/bin", str(BIN)).replace("/bin/kill", shutil.which("true"))
    (tmp_path / "streamdet.service").write_text(unit)
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "streamdet.service"]
    assert "streamdet.service" not in succeeds(*verify).stderr


def test_the_pods_share_out_every_partition(monkeypatch):
    settings, _, pods = yaml.safe_load_all((DEPLOY / "kubernetes" / "streamdet.yaml").read_text())
    shards = pods["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]
    for name, value in {"SHARDS": shards, "KAFKA_BROKERS": "k:1", "STREAMDET_TOKEN": "t"}.items():
        monkeypatch.setenv(name, value)
    read = []
    for ordinal in range(pods["spec"]["replicas"]):
        monkeypatch.setenv("ORDINAL", str(ordinal))
        config = parse_config(tomllib.loads(settings["data"]["streamdet.toml"]), connecting=True)
        check_addresses(config)
        read += filter(config.source.reads, range(8))
    assert sorted(read) == list(range(8))


@pytest.mark.needs("prometheus")
def test_the_compose_stack_without_docker(daemon, broker):
    """Its producer, config and entry point, with every query of the dashboard and the rules."""
    topic, folder = broker.topic(3), daemon.folder
    config = (DEPLOY / "streamdet.toml").read_text().replace('"payments"', f'"{topic}"')
    (folder / "c.toml").write_text(config)
    shutil.copy(DEPLOY / "entrypoint.sh", folder)
    (folder / "kernels" / "ahead").mkdir(parents=True)
    cache = os.environ.get("STREAMDET_CACHE_DIR") or folder / "cache"
    environment = os.environ | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "STREAMDET_CACHE_DIR": str(cache),
        "KAFKA_BROKERS": broker.address,
        "STATE_DIRECTORY": str(folder),
        "STREAMDET_LISTEN": f"127.0.0.1:{daemon.port}",
        "STREAMDET_TOKEN": "a secret",
    }
    daemon.start(["sh", "entrypoint.sh"], env=environment).until_ready()
    assert Path(cache, "ahead").is_dir()
    with scraping(daemon) as query:
        produce = [DEPLOY / "produce.py", broker.address, topic, "--rate", 1e5, "--count", 21_000]
        succeeds(sys.executable, *produce)
        daemon.until(lambda: query("sum(streamdet_records_total)") == [21_000])
        for panel in json.loads((DEPLOY / "grafana" / "streamdet.json").read_text())["panels"]:
            for target in panel["targets"]:
                filled = target["expr"].replace("$__rate_interval", "5m").replace("$instance", ".+")
                assert all(map(math.isfinite, query(filled) or [math.nan])), filled
        rules = (DEPLOY / "prometheus" / "rules.yaml").read_text()
        for name in set(re.findall(r"streamdet_\w+", rules)):
            assert query(name), name
    alerts = map(strict_json, (folder / "stdout").read_text().splitlines())
    assert any("within 10m" in alert["summary"] for alert in alerts)
