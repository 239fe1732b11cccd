"""The table of a run's scores: a row for each accepted record."""

import pyarrow as pa

from streamdet.config.schema import Config
from streamdet.offline.run_log import RunLog
lazy from streamdet.pipeline.step import Step

_SCORED_BY = ("distance", "model")
_OWN_COLUMNS = ("record_id", "time", "amount", "distance_score", "model_score", "alert")


class RecordScores:
    """Owns the rows until the run has ended, since a record's alert may come much later."""

    def __init__(self, config: Config) -> None:
        self._config, self._log = config, RunLog(config)
        self._features = [
            f"feature_{name}" if name in _OWN_COLUMNS else name for name in config.features
        ]
        columns = {
            "record_id": pa.string(),
            "time": pa.timestamp("us", "UTC"),
            "amount": pa.float64(),
        }
        self._schema = pa.schema(columns | dict.fromkeys(self._features, pa.float64()))
        self._parts: list[pa.RecordBatch] = []

    def add(self, step: Step) -> None:
        config = self._config
        for records in self._log.add(step):
            batch, nothing = records.batch, pa.nulls(len(records))
            times = batch.columns["time"] if config.fields.time else nothing
            amounts = (
                pa.array(batch.numbers(config.amount), from_pandas=True)
                if config.amount
                else nothing
            )
            columns = [batch.record_id_column(config.fields.id), times, amounts, *records.values.T]
            self._parts.append(
                pa.record_batch(columns, names=self._schema.names).cast(self._schema)
            )

    def table(self) -> pa.Table:
        table = pa.Table.from_batches(self._parts, self._schema)
        for name in _SCORED_BY:
            table = table.append_column(
                f"{name}_score", pa.array(self._log.scores(name), from_pandas=True)
            )
        return table.append_column("alert", pa.array(self._log.alerted())).take(self._log.order)
