"""The history that a run is given, and the config for it: the user's, or an inferred one."""

import logging
import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
lazy import glob

lazy from msgspec import structs

from streamdet.core.errors import ConfigError
from streamdet.sources.files.pipes import STDIN, Opener
lazy from streamdet.config.formats import check_separator, check_time_format
lazy from streamdet.config.load import load_config, parse_config
lazy from streamdet.config.schema import Config
lazy from streamdet.config.write import default_settings, with_daemon_tables
lazy from streamdet.core.batch import InputSchema
lazy from streamdet.offline.evaluation.known_fraud import KnownFraud, LabelOptions
lazy from streamdet.offline.guessing import Guess, Guesser
lazy from streamdet.sources.files.reader import Files
lazy from streamdet.sources.frames import NAME, Frame
lazy from streamdet.sources.infer.profile import SAMPLE_ROWS

ROLES = ("id", "time", "entity", "amount", "debit", "credit", "currency")
FORMATS = ("time_format", "decimal", "separator")

log = logging.getLogger(__name__)


@dataclass
class Input:
    """Owns files or a frame, and what the user has said about reading them."""

    paths: tuple[str, ...]
    options: Mapping[str, Any]  # by each of ROLES and FORMATS; None, or no parts, if not given
    encoding: str | None
    config_path: Path | None = None
    tables: dict[str, Any] | None = None  # a config that is no file
    frame: Any = None  # an Arrow table, in place of `paths`; to name its type would load Arrow
    _label: str | None = None  # a column that must get no role

    @cached_property
    def formats(self) -> dict[str, Any]:
        checks = {"time_format": check_time_format, "separator": check_separator}
        return {
            key: checks[key](f"--{key.replace('_', '-')}", value) if key in checks else value
            for key in FORMATS
            if (value := self.options[key])
        }

    @cached_property
    def given(self) -> dict[str, tuple[str, ...]]:
        """The columns that options name, by role; "" names none."""
        named = {role: self.options[role] for role in ROLES if self.options[role] not in (None, ())}
        given = {
            role: tuple(filter(None, map(str, own if isinstance(own, tuple | list) else [own])))
            for role, own in named.items()
        }
        if sides := given.pop("debit", ()) + given.pop("credit", ()):
            if len(sides) != 2 or "amount" in given:
                raise ConfigError("--debit and --credit go together, in place of --amount")
            given["amount"] = sides
        return given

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
        if role := next(iter(self.given), None):
            raise ConfigError(f"--{role} is for a run without -c; set the column in the config")
        config = (
            load_config(self.config_path, connecting=connecting)
            if self.config_path
            else parse_config(self.tables or {}, connecting=connecting)
        )
        return structs.replace(config, fields=structs.replace(config.fields, **self.formats))

    def guessed_tables(self, *, model: bool) -> dict[str, Any]:
        return tomllib.loads(self._settings([{}] * len(self._guesses), model=model))

    def read(self, config: Config, label: str | None = None) -> Files | Frame:
        return self._open(self.paths, self._schema(config).with_label(label), config=config)

    def is_sorted(self, config: Config, order: str | None) -> bool:
        if order == "time" and not config.fields.time:
            raise ConfigError("--order time needs fields.time in the config")
        by_default = bool(config.fields.time and self.names) and STDIN not in self.paths
        return order == "time" if order else by_default

    def whole_config(self, folder: Path, *, model: bool = False) -> str:
        """Return the config that `init` writes into `folder`, with the formats filled in."""
        found = []
        for guess, schema in zip(self._guesses, self._schema(self.config()).variants, strict=True):
            files = self._open(guess.paths, schema)
            with self._opener.peeking(), closing(iter(files)) as batches:
                next((batch for batch in batches if len(batch)), None)
            found.append(files.formats.settings)
        paths = [glob.escape(os.path.relpath(p, folder)) for p in self.paths if os.path.isfile(p)]
        settings = self._settings(found, model=model or bool(self._guesses[0].roles.label))
        return with_daemon_tables(settings, {"paths": paths, "encoding": self.encoding})

    def _settings(self, found: Sequence[Mapping[str, str]], *, model: bool) -> str:
        usual, *others = (
            (
                guess.roles,
                self.formats | dict(own) | ({"short_rows": True} if guess.short_rows else {}),
            )
            for guess, own in zip(self._guesses, found, strict=True)
        )
        return default_settings(*usual, others, model=model)

    def _schema(self, config: Config) -> InputSchema:
        schema = config.input_schema  # what it keeps was only guessed to be of interest
        return replace(schema, dispensable=config.fields.keep) if self.is_guessed else schema

    def _open(
        self,
        paths: Sequence[str],
        schema: InputSchema,
        piece_bytes: int | None = None,
        config: Config | None = None,
    ) -> Files | Frame:
        if self.frame is not None:
            return Frame(self.frame[:SAMPLE_ROWS] if schema.others else self.frame, schema)
        encoding = self.encoding or (config.source.encoding if config else "utf-8")
        return Files(paths, schema, encoding, opener=self._opener, piece_bytes=piece_bytes)

    @cached_property
    def _guesses(self) -> list[Guess]:
        schema = InputSchema((), others=True, **self.formats)
        with self._opener.peeking():
            return Guesser(self._open, schema, self.given, self._label).layouts(self.paths)

    @cached_property
    def _opener(self) -> Opener:
        return Opener()
