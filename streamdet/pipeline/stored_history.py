"""All the records that a daemon's state folder retains, as the input of a scan."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from streamdet.core.batch import Batch, Origins
from streamdet.core.errors import ConfigError, StreamdetError, suggest
from streamdet.pipeline.checkpoint import Checkpoint
from streamdet.pipeline.stored_rows import stored_origins
from streamdet.pipeline.wording import iso_times
from streamdet.storage.database import Database


class StoredHistory:
    """A column is a feature, before scaling, or else a numeric field. By default, every feature."""

    share_read = None

    def __init__(self, database: Database, columns: Sequence[str]) -> None:
        self._checkpoint = Checkpoint(database)
        saved = self._checkpoint.saved()
        if not saved or not saved.judging:
            raise StreamdetError(f"the warm-up in {database.folder} has not ended; scan it later")
        self.columns = list(columns) or saved.feature_names

    def __iter__(self) -> Iterator[Batch]:
        origins = Origins()
        for _, page in self._checkpoint.records.read():
            names = page.schema.names
            numeric = {
                name.removeprefix(kind): name
                for kind in ("number:", "feature:")
                for name in names
                if name.startswith(kind)
            }
            for name in set(self.columns) - set(numeric):
                raise ConfigError(f"the pages have no column {name!r}; {suggest(name, numeric)}")
            columns = {
                "origin": stored_origins(page["origin"], origins),
                "position": page["position"],
            }
            columns |= {f"number:{name}": page[numeric[name]] for name in self.columns}
            if "time" in names:
                columns["other:time"] = pa.array(iso_times(page["time"].to_numpy()), pa.binary())
            for name in (name for name in names if name.startswith("text:")):
                columns[name.replace("text:", "other:", 1)] = page[name].cast(pa.binary())
            yield Batch(pa.record_batch(columns), origins)
