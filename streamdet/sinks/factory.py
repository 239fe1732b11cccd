"""Opens the sink that a config describes."""

from streamdet.sinks.base import Sink, StdoutSink
from streamdet.sinks.file import FileSink
from streamdet.sinks.spec import SinkConfig
lazy from streamdet.sinks.kafka import KafkaSink
lazy from streamdet.sinks.webhook import WebhookSink


def open_sink(config: SinkConfig) -> Sink:
    if config.type == "file":
        return FileSink(str(config.path))
    if config.type == "webhook":
        return WebhookSink(config)
    return KafkaSink(config) if config.type == "kafka" else StdoutSink()
