"""How to reach a Kafka cluster, for sources and sinks alike."""

import logging
import time
from typing import Any, Literal

from msgspec import Struct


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
        }


class _ConnectionFaults(logging.Handler):
    """kafka-python only logs a refused connection, certificate or password, and then times out."""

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
