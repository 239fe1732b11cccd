"""The history that a run is given, and the config for it: the user's, or an inferred one."""

import logging
import os
import tomllib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
lazy import glob

lazy from msgspec import structs

from streamdet.core.errors import ConfigError
from streamdet.sources.files.pipes import STDIN, Opener
lazy from streamdet.config.load import load_config, parse_config
lazy from streamdet.config.schema import Config
lazy from streamdet.config.write import default_settings, with_daemon_tables
lazy from streamdet.core.batch import InputSchema
lazy from streamdet.offline.evaluation.known_fraud import KnownFraud, LabelOptions
lazy from streamdet.sources.files.reader import Files
lazy from streamdet.sources.frames import NAME, Frame
lazy from streamdet.sources.infer.profile import SAMPLE_ROWS, Column, profile
lazy from streamdet.sources.infer.roles import Roles, find_roles

ROLES = ("id", "time", "entity", "amount", "currency")

log = logging.getLogger(__name__)


@dataclass
class Input:
    """Owns files or a frame, and what the user has said about reading them."""

    paths: tuple[str, ...]
    given: dict[str, str | None]  # the columns that options name, by role
    encoding: str | None
    time_format: str | None
    decimal: str | None
    config_path: Path | None = None
    tables: dict[str, Any] | None = None  # a config that is no file
    frame: Any = None  # an Arrow table, in place of `paths`; to name its type would load Arrow
    _label: str | None = None  # a column that must get no role

    @property
    def formats(self) -> dict[str, str]:
        keys = {"time_format": self.time_format, "decimal": self.decimal}
        return {key: value for key, value in keys.items() if value}

    @property
    def names(self) -> list[str]:
        return list(self.paths) if self.frame is None else [NAME]

    @property
    def is_guessed(self) -> bool:
        return not self.config_path and self.tables is None

    def with_labels(
        self, labels: LabelOptions, *, connecting: bool = False
    ) -> tuple[Config, KnownFraud]:
        """The config to run, and its labels. An inferred config has the model if they are timed."""
        self._label = labels.column
        config = self.config(connecting=connecting, model=labels.are_timed)
        known = KnownFraud(config, labels, self.encoding)
        if labels.are_timed and self.is_guessed and config.model:
            for name, columns in (("keys", config.model.keys), ("numbers", config.model.numbers)):
                log.info("%-9s %s", f"{name}:", ", ".join(columns) or "none")
        elif known.is_fed and not config.model:
            log.info("the config has no [model], so labels only keep fraud from being a neighbour")
        return known.config, known

    def config(self, *, connecting: bool = False, model: bool = False) -> Config:
        if self.is_guessed:
            if not self.names:
                raise ConfigError("name a FILE, or a config with -c")
            return parse_config(self.guessed_tables(model=model))
        if named := [role for role, column in self.given.items() if column is not None]:
            raise ConfigError(f"--{named[0]} is for a run without -c; set the column in the config")
        config = (
            load_config(self.config_path, connecting=connecting)
            if self.config_path
            else parse_config(self.tables or {}, connecting=connecting)
        )
        formats: dict[str, Any] = self.formats
        return structs.replace(config, fields=structs.replace(config.fields, **formats))

    def guessed_tables(self, *, model: bool) -> dict[str, Any]:
        return tomllib.loads(default_settings(self.roles, self.formats, model=model))

    def read(self, config: Config, label: str | None = None) -> Files | Frame:
        schema = config.input_schema.with_label(label)
        if self.is_guessed:  # they were only guessed to be of interest
            schema = replace(schema, dispensable=config.fields.keep)
        if self.frame is not None:
            return Frame(self.frame, schema)
        encoding = self.encoding or config.source.encoding
        return Files(self.paths, schema, encoding, opener=self._opener)

    def is_sorted(self, config: Config, order: str | None) -> bool:
        if order == "time" and not config.fields.time:
            raise ConfigError("--order time needs fields.time in the config")
        by_default = bool(config.fields.time and self.names) and STDIN not in self.paths
        return order == "time" if order else by_default

    @cached_property
    def roles(self) -> Roles:
        encoding, every_column = self.encoding or "utf-8", InputSchema((), others=True)
        files = (
            Files(self.paths, every_column, encoding, opener=self._opener)
            if self.frame is None
            else Frame(self.frame[:SAMPLE_ROWS], every_column)
        )
        with self._opener.peeking(), closing(iter(files)) as batches:
            columns, whole = profile(batches)
        label = (self._label or "").casefold()
        return infer_roles(
            [c for c in columns if c.is_label or c.name.casefold() != label], self.given, whole
        )

    def whole_config(self, folder: Path, *, model: bool = False) -> str:
        """Return the config that `init` writes into `folder`, with the formats filled in."""
        files = self.read(self.config())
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
