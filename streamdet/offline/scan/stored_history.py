"""All the records that a daemon's state folder retains, as the input of a scan."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamdet.alerts.text import iso_times
from streamdet.core.batch import Batch, Origins, Rejected
from streamdet.core.errors import ConfigError, StreamdetError, suggest
from streamdet.state.group_store import records_of, saved_groups
from streamdet.state.stored_records import stored_origins
from streamdet.storage.database import Database


class StoredHistory:
    """A column is a feature, before scaling, or else a numeric field. By default, every feature."""

    share_read = None

    def __init__(self, database: Database, columns: Sequence[str], group: str | None) -> None:
        groups = saved_groups(database)
        name = next(iter(groups), "") if group is None and len(groups) < 2 else group
        if name not in groups:
            name = next((each for each in groups if each.casefold() == str(name).casefold()), name)
        if group and list(groups) == [""]:
            raise ConfigError("this state has no groups; leave out --group")
        if groups and name not in groups:
            raise ConfigError(f"name one of the groups with --group; {suggest(name or '', groups)}")
        if name is None or name not in groups or not groups[name].state.window:
            raise StreamdetError(f"the warm-up in {database.folder} has not ended; scan it later")
        self._records = records_of(database, name)
        self.columns = list(columns) or [name for name, _ in groups[name].schema.features]

    def __iter__(self) -> Iterator[Batch]:
        origins = Origins()
        for _, page in self._records.read():
            names = page.schema.names
            numeric = {
                name.removeprefix(kind): name
                for kind in ("number:", "feature:")
                for name in names
                if name.startswith(kind)
            }
            if name := min(set(self.columns) - set(numeric), default=None):
                raise ConfigError(f"the pages have no column {name!r}; {suggest(name, numeric)}")
            sources, positions = stored_origins(page["origin"], origins), page["position"]
            columns = {"origin": sources, "position": positions}
            columns |= {f"number:{name}": page[numeric[name]] for name in self.columns}
            if "time" in names:
                columns["other:time"] = pa.array(iso_times(page["time"].to_numpy()), pa.binary())
            for name in (name for name in names if name.startswith("text:")):
                columns[name.replace("text:", "other:", 1)] = page[name].cast(pa.binary())
            records, valid = pa.record_batch(columns), np.ones(len(page), np.bool_)
            for name in self.columns:  # a coordinate may be missing
                valid &= np.isfinite(page[numeric[name]].to_numpy(zero_copy_only=False))
            rejected = [
                Rejected(
                    int(sources[row]), positions[row].as_py(), "a column is blank", row - earlier
                )
                for earlier, row in enumerate(np.flatnonzero(~valid).tolist())
            ]
            yield Batch(records.filter(valid), origins, rejected)
