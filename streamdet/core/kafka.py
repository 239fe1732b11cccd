"""How to reach a Kafka cluster, for sources and sinks alike."""

import logging
import time
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, field
lazy import kafka

from streamdet.core.errors import ConfigError, suggest

# With other values of these, records or events could be lost, or the setting would be ignored.
_FIXED = {
    *("group_id", "group_instance_id", "enable_auto_commit", "auto_offset_reset", "check_crcs"),
    *("isolation_level", "transactional_id", "acks", "allow_auto_create_topics", "client_rack"),
    *("key_serializer", "value_serializer", "key_deserializer", "value_deserializer"),
    *("bootstrap_servers", "api_version", "ssl_context", "socks5_proxy"),
}


class Connection(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    bootstrap_servers: str | None = None
    tls: bool | None = None  # on by default wherever there are credentials to protect
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: str | None = None
    api_version: tuple[int, int] | None = None
    client: dict[str, str | int | float | bool] = field(default_factory=dict)  # for kafka-python

    @property
    def tls_files(self) -> list[str]:
        return list(filter(None, [self.ca_file, self.cert_file, self.key_file]))

    def client_options(self) -> dict[str, Any]:
        """The keyword arguments for a kafka-python client."""
        tls = (
            bool(self.username or self.ca_file or self.cert_file) if self.tls is None else self.tls
        )
        return {
            "bootstrap_servers": [
                host.strip() for host in (self.bootstrap_servers or "").split(",")
            ],
            "client_id": "streamdet",
            "security_protocol": ("SASL_" if self.username else "")
            + ("SSL" if tls else "PLAINTEXT"),
            "ssl_cafile": self.ca_file,
            "ssl_certfile": self.cert_file,
            "ssl_keyfile": self.key_file,
            "ssl_password": self.key_password,
            "sasl_mechanism": self.sasl_mechanism if self.username else None,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
            "api_version": self.api_version,
            "bootstrap_timeout_ms": 5000,
            "request_timeout_ms": 10_000,
            "reconnect_backoff_max_ms": 1000,
            "metadata_max_age_ms": 2000,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            **self.client,
        }


def check_client_settings(settings: Mapping[str, object]) -> None:
    for name, value in settings.items():
        defaults = kafka.KafkaConsumer.DEFAULT_CONFIG | kafka.KafkaProducer.DEFAULT_CONFIG
        if name in _FIXED:
            raise ConfigError(f"client.{name} cannot be set, as streamdet relies on its own")
        if name not in defaults:
            hint = suggest(name, sorted(defaults.keys() - _FIXED))
            raise ConfigError(f"kafka-python has no setting {name!r}; {hint}")
        default = defaults[name]
        if type(default) in (int, float) or name.endswith(("_ms", "_bytes")):
            is_fit, kind = type(value) is int and value >= 0, "a whole number"
        elif isinstance(default, bool):
            is_fit, kind = isinstance(value, bool), "true or false"
        elif default is None or isinstance(default, str):
            is_fit, kind = isinstance(value, str), "text"
        else:
            is_fit, kind = False, "a Python object, so it cannot be set"
        if not is_fit:
            raise ConfigError(f"client.{name} must be {kind}")


class _ConnectionFaults(logging.Handler):
    """A producer only logs a refused connection, certificate or password, and then times out."""

    latest: BaseException | None = None
    _when = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, Exception) and "Timeout" not in type(argument).__name__:
                self.latest, self._when = argument, time.monotonic()

    def explain(self, error: Exception) -> str:
        recent = self.latest and time.monotonic() - self._when < 10
        return str(self.latest if recent and "Timeout" in type(error).__name__ else error)


connection_faults = _ConnectionFaults(logging.WARNING)
logging.getLogger("kafka.net").addHandler(connection_faults)
