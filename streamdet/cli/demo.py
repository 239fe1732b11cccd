"""`streamdet demo`."""

import shlex
import sys
from collections import Counter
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
lazy from streamdet.config.schema import AuditSettings, Config, Http, State
lazy from streamdet.daemon.clock import Clock
lazy from streamdet.daemon.demo_feed import feeding
lazy from streamdet.daemon.loop import run_daemon
lazy from streamdet.daemon.signals import Signals
lazy from streamdet.offline.replay import Replay
lazy from streamdet.pipeline.pipeline import Pipeline
lazy from streamdet.sinks.direct import deliver
lazy from streamdet.sinks.spec import SinkConfig
lazy from streamdet.sources.files.reader import Files
lazy from streamdet.sources.spec import SourceConfig
lazy from streamdet.sources.traffic import FRAUDS, card_traffic

_PAYMENTS, _CONFIG = "payments.csv", "streamdet.toml"


@click.command()
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Random seed for the payments.")
@click.option(
    "--save",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the traffic and its config in this folder.",
)
@click.option("--serve", is_flag=True, help="Play it through the daemon, with the live page.")
@click.option(
    "--listen", default="127.0.0.1:9464", metavar="HOST:PORT", help="Where --serve listens."
)
def demo(seed: int, save: Path | None, serve: bool, listen: str) -> None:
    """Make up card traffic with planted fraud, and find it."""
    for name in (_PAYMENTS, _CONFIG):
        if save and (save / name).exists():
            raise ConfigError(f"{save / name} is already there; remove it, or name another folder")
    traffic, alerted = card_traffic(seed), set[str]()
    click.echo(f"Replaying {len(traffic):,} made-up card payments from two weeks.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = save or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        plain = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(traffic, text := pyarrow.BufferOutputStream(), plain)
        with result_files([folder / _PAYMENTS, folder / _CONFIG], []) as saved:
            saved[folder / _PAYMENTS].write(text.getvalue())
            saved[folder / _CONFIG].write(Path(__file__).with_suffix(".toml").read_bytes())
        config = load_config(folder / _CONFIG)
        if serve:
            _serve(config, (folder / _PAYMENTS).read_bytes(), Path(scratch), listen)
            return
        table, pipeline = TableSink(["alert"], config.fields.entity), Pipeline(config, ["alert"])
        with Replay(Files([str(folder / _PAYMENTS)], config.input_schema), True, None) as replay:
            for step in replay.steps(pipeline):
                deliver(step.events, [table])
                alerted.update(*(each.records.batch.record_ids("id") for each in step.flagged))
        table.close()
    _score(traffic.select(["id", "card", "fraud_kind"]).to_pylist(), alerted)
    _suggest_next(save)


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


def _score(payments: list[dict[str, str]], alerted: set[str]) -> None:
    cases = {
        (payment["fraud_kind"], payment["card"]) for payment in payments if payment["fraud_kind"]
    }
    flagged = [(p["fraud_kind"], p["card"]) for p in payments if p["id"] in alerted]
    planted, caught = (Counter(kind for kind, _ in some) for some in (cases, cases & {*flagged}))
    click.echo(f"\n{'planted cases of fraud':<42}caught  missed")
    for kind, description in FRAUDS.items():
        click.echo(f"{description:<42}{caught[kind]:>6}{planted[kind] - caught[kind]:>8}")
    alarmed, victims = [card for kind, card in flagged if not kind], {card for _, card in cases}
    honest = sum(not payment["fraud_kind"] for payment in payments)
    click.echo(f"\nFalse alarms: {len(alarmed)} among {honest:,} honest payments.")
    if echoes := sum(card in victims for card in alarmed):
        click.echo(f"{echoes} of them are on cards whose history a fraud has thrown off.")
    click.echo("Fraud that looks like any other payment is no outlier, so it goes unseen.")


def _suggest_next(save: Path | None) -> None:
    command = sys.argv[0] if Path(sys.argv[0]).name == "streamdet" else "streamdet"
    step = (
        ["replay", str(save / _PAYMENTS), "-c", str(save / _CONFIG)]
        if save
        else ["demo", "--save", "demo"]
    )
    click.echo(f"\nTo try a file of your own:\n  {shlex.quote(command)} replay FILE")
    click.echo(f"To work with this traffic:\n  {shlex.join([command, *step])}")
