"""The history that a command is given, and the config for it: the user's, or an inferred one."""

import logging
import os
import tomllib
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, get_args
lazy import glob

import click
lazy from msgspec import structs

from streamdet.cli.options import decorated, encoding_option
from streamdet.core.errors import ConfigError
from streamdet.core.formats import TimeFormat
from streamdet.sources.files.pipes import STDIN, Opener
lazy from streamdet.config.load import load_config, parse_config
lazy from streamdet.config.schema import Config
lazy from streamdet.config.write import default_settings, with_daemon_tables
lazy from streamdet.core.batch import InputSchema
lazy from streamdet.offline.evaluation.known_fraud import KnownFraud, LabelOptions
lazy from streamdet.sources.files.reader import Files
lazy from streamdet.sources.infer.profile import Column, profile
lazy from streamdet.sources.infer.roles import Roles, find_roles

ROLES = ("id", "time", "entity", "amount", "currency")

log = logging.getLogger(__name__)


@dataclass
class Input:
    paths: tuple[str, ...]
    given: dict[str, str | None]  # the columns that options name, by role
    encoding: str | None
    time_format: str | None
    decimal: str | None
    config_path: Path | None = None
    _label: str | None = None  # a column that must get no role

    @property
    def formats(self) -> dict[str, str]:
        keys = {"time_format": self.time_format, "decimal": self.decimal}
        return {key: value for key, value in keys.items() if value}

    def with_labels(
        self, labels: LabelOptions, *, connecting: bool = False
    ) -> tuple[Config, KnownFraud]:
        """The config to run, and its labels. An inferred config has the model if they are timed."""
        self._label = labels.column
        config = self.config(connecting=connecting, model=labels.are_timed)
        known = KnownFraud(config, labels, self.encoding)
        if labels.are_timed and not self.config_path and config.model:
            for name, columns in (("keys", config.model.keys), ("numbers", config.model.numbers)):
                log.info("%-9s %s", f"{name}:", ", ".join(columns) or "none")
        elif known.is_fed and not config.model:
            log.info("the config has no [model], so labels only keep fraud from being a neighbour")
        return known.config, known

    def config(self, *, connecting: bool = False, model: bool = False) -> Config:
        if not self.config_path:
            if not self.paths:
                raise ConfigError("name a FILE, or a config with -c")
            return parse_config(
                tomllib.loads(default_settings(self.roles, self.formats, model=model))
            )
        if named := [role for role, column in self.given.items() if column is not None]:
            raise ConfigError(f"--{named[0]} is for a run without -c; set the column in the config")
        config = load_config(self.config_path, connecting=connecting)
        formats: dict[str, Any] = self.formats
        return structs.replace(config, fields=structs.replace(config.fields, **formats))

    def files(self, config: Config, label: str | None = None) -> Files:
        schema = config.input_schema.with_label(label)
        if not self.config_path:  # they were only guessed to be of interest
            schema = replace(schema, dispensable=config.fields.keep)
        encoding = self.encoding or config.source.encoding
        return Files(self.paths, schema, encoding, opener=self._opener)

    def is_sorted(self, config: Config, order: str | None) -> bool:
        if order == "time" and not config.fields.time:
            raise ConfigError("--order time needs fields.time in the config")
        by_default = bool(config.fields.time and self.paths) and STDIN not in self.paths
        return order == "time" if order else by_default

    @cached_property
    def roles(self) -> Roles:
        encoding, every_column = self.encoding or "utf-8", InputSchema((), others=True)
        files = Files(self.paths, every_column, encoding, opener=self._opener)
        with self._opener.peeking(), closing(iter(files)) as batches:
            columns, whole = profile(batches)
        label = (self._label or "").casefold()
        return infer_roles(
            [c for c in columns if c.is_label or c.name.casefold() != label], self.given, whole
        )

    def whole_config(self, folder: Path, *, model: bool = False) -> str:
        """Return the config that `init` writes into `folder`, with the formats filled in."""
        files = self.files(self.config())
        with self._opener.peeking(), closing(iter(files)) as batches:
            next((batch for batch in batches if len(batch)), None)
        paths = [glob.escape(os.path.relpath(p, folder)) for p in self.paths if os.path.isfile(p)]
        settings = default_settings(
            self.roles, files.formats.settings, model=model or bool(self.roles.label)
        )
        return with_daemon_tables(settings, {"paths": paths, "encoding": self.encoding})

    @cached_property
    def _opener(self) -> Opener:
        return Opener()


def infer_roles(columns: list[Column], given: Mapping[str, str | None], whole: bool) -> Roles:
    """Choose a column for each role, and log what was chosen and why."""
    roles = find_roles(columns, given, whole)
    without = {
        "id": "records go by their file and line",
        "time": "records are taken in the order given",
        "entity": "amounts are not compared with their card's history",
    }
    for role in ROLES:
        if choice := getattr(roles, role):
            log.info("%-9s %s (%s)", f"{role}:", choice.column, choice.why)
        elif role in without:
            log.info("%-9s none, so %s; --%s names one", f"{role}:", without[role], role)
    for field, values in roles.filter.items():
        log.info("%-9s %s is %s (it is a change feed)", "filter:", field, " or ".join(values))
    if roles.label:
        log.info("%s looks like a label, so it is no feature; see --label", roles.label)
    return roles


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command FILE... and the options for reading them, as one argument, `given`."""

    @wraps(command)
    def gather(**options: Any) -> None:
        options["given"] = {role: options.pop(role) for role in ROLES}
        command(
            Input(**{each.name: options.pop(each.name, None) for each in fields(Input)}), **options
        )

    guessed, files = "[default: from the data]", click.Path(True, dir_okay=False, allow_dash=True)
    decorators = [
        click.argument("paths", metavar="[FILE]...", nargs=-1, type=files),
        *(
            click.option(f"--{r}", metavar="COLUMN", help=f"The {r} column. {guessed}")
            for r in ROLES
        ),
        click.option(
            "--time-format",
            type=click.Choice(get_args(TimeFormat)),
            metavar="FORMAT",
            help=f"How times are written, such as day-first or epoch-s. {guessed}",
        ),
        click.option("--decimal", type=click.Choice(".,"), help=f"The decimal mark. {guessed}"),
        encoding_option,
    ]
    return decorated(gather, decorators)
