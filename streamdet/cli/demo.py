"""`streamdet demo`."""

import shlex
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
lazy import glob
lazy import tempfile

import click
lazy import pyarrow.csv
lazy from msgspec.structs import replace

from streamdet.cli.outputs import result_files
from streamdet.core.errors import ConfigError
lazy from streamdet.cli.terminal import TableSink
lazy from streamdet.config.endpoints import check_addresses
lazy from streamdet.config.load import load_config
lazy from streamdet.config.schema import Config
lazy from streamdet.config.tables import AuditSettings, Http, State
lazy from streamdet.core.events import Alert
lazy from streamdet.daemon.clock import Clock
lazy from streamdet.daemon.demo_feed import feeding
lazy from streamdet.daemon.loop import run_daemon
lazy from streamdet.daemon.signals import Signals
lazy from streamdet.offline.evaluation.known_fraud import KnownFraud, LabelOptions
lazy from streamdet.offline.replay import Replay
lazy from streamdet.pipeline.pipeline import Pipeline
lazy from streamdet.sinks.spec import SinkConfig
lazy from streamdet.sources.files.reader import Files
lazy from streamdet.sources.spec import SourceConfig
lazy from streamdet.sources.traffic import FRAUDS, card_traffic, case_of, chargebacks

_PAYMENTS, _CHARGEBACKS, _CONFIG = "payments.csv", "chargebacks.csv", "streamdet.toml"
_SHOWN_PER_SHOP = 3


@click.command()
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Random seed for the payments.")
@click.option(
    "--save",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the traffic, its chargebacks and its config in this folder.",
)
@click.option("--serve", is_flag=True, help="Play it through the daemon, with the live page.")
@click.option(
    "--listen", default="127.0.0.1:9464", metavar="HOST:PORT", help="Where --serve listens."
)
def demo(seed: int, save: Path | None, serve: bool, listen: str) -> None:
    """Make up card traffic with planted fraud, and find it."""
    for name in (_PAYMENTS, _CHARGEBACKS, _CONFIG):
        if save and (save / name).exists():
            raise ConfigError(f"{save / name} is already there; remove it, or name another folder")
    traffic = card_traffic(seed)
    click.echo(f"Replaying {len(traffic):,} made-up card payments from two weeks.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = save or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        contents = {
            folder / _PAYMENTS: _as_csv(traffic),
            folder / _CHARGEBACKS: _as_csv(chargebacks(traffic, seed)),
            folder / _CONFIG: Path(__file__).with_suffix(".toml").read_bytes(),
        }
        with result_files(list(contents), []) as saved:
            for path, data in contents.items():
                saved[path].write(data)
        config = load_config(folder / _CONFIG)
        if serve:
            _serve(config, contents[folder / _PAYMENTS], Path(scratch), listen)
            return
        alerts = _replay(config, folder / _PAYMENTS)
    _score(traffic.select(["id", "card", "shop", "fraud_kind"]).to_pylist(), alerts)
    _suggest_next(save)


def _as_csv(table: pyarrow.Table) -> bytes:
    plain = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(table, text := pyarrow.BufferOutputStream(), plain)
    return bytes(text.getvalue())


def _replay(config: Config, payments: Path) -> list[Alert]:
    """Show the alerts and return them. Of the model's, the first few for each shop will do."""
    pipeline, alerts, by_shop = Pipeline(config, ["alert"]), [], Counter[str | None]()
    with (
        closing(TableSink(["alert"], config.fields.entity)) as table,
        Replay(Files([str(payments)], config.input_schema), True, None) as replay,
    ):
        for step in replay.steps(pipeline, known=KnownFraud(config, LabelOptions())):
            for emitted in step.events:
                if isinstance(alert := emitted.event, Alert):
                    alerts.append(alert)
                    by_shop[shop := alert.record["shop"]] += alert.detector == "model"
                    if alert.detector != "model" or by_shop[shop] <= _SHOWN_PER_SHOP:
                        table.write([emitted])
    return alerts


def _serve(config: Config, payments: bytes, scratch: Path, listen: str) -> None:
    live = replace(
        config,
        source=SourceConfig(paths=(glob.escape(str(scratch / "live.csv")),)),
        sinks=(SinkConfig(type="file", path=str(scratch / "alerts.jsonl")),),
        state=State(str(scratch / "state")),
        audit=AuditSettings(5000),
        http=Http(listen),
    )
    check_addresses(live)
    click.echo(f"Open http://{listen}/ to watch. It plays for four minutes; Ctrl-C ends it.")
    with feeding(scratch / "live.csv", payments.splitlines(keepends=True)):
        run_daemon(live, lambda: live, Signals(), Clock())


def _score(payments: list[dict[str, str]], alerts: list[Alert]) -> None:
    alerted = {alert.record_id for alert in alerts}
    by_model = {alert.record_id for alert in alerts if alert.detector == "model"}
    frauds = [payment for payment in payments if payment["fraud_kind"]]
    cases = {case_of(payment) for payment in frauds}
    found = {case_of(payment) for payment in frauds if payment["id"] in alerted}
    planted, caught = (Counter(kind for kind, _ in some) for some in (cases, found))
    click.echo(f"\n{'planted cases of fraud':<42}caught  missed")
    for kind, description in FRAUDS.items():
        click.echo(f"{description:<42}{caught[kind]:>6}{planted[kind] - caught[kind]:>8}")
    honest = {payment["id"] for payment in payments if not payment["fraud_kind"]}
    click.echo(f"\nFalse alarms: {len(alerted & honest)} among {len(honest):,} honest payments.")
    at_shops = {payment["id"] for payment in frauds if payment["fraud_kind"] == "shop"}
    click.echo(
        f"The shops' fraud is no outlier. Once chargebacks had come, the model caught "
        f"{len(at_shops & by_model):,} of those\n{len(at_shops):,} payments; the first "
        f"{_SHOWN_PER_SHOP} at each shop are shown."
    )


def _suggest_next(save: Path | None) -> None:
    command = sys.argv[0] if Path(sys.argv[0]).name == "streamdet" else "streamdet"
    step = (
        ["replay", str(save / _PAYMENTS), "-c", str(save / _CONFIG)]
        if save
        else ["demo", "--save", "demo"]
    )
    click.echo(f"\nTo try a file of your own:\n  {shlex.quote(command)} replay FILE")
    click.echo(f"To work with this traffic:\n  {shlex.join([command, *step])}")
