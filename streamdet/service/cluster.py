"""A Dask cluster, as an executor for a scan."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from importlib.metadata import version

from streamdet.core.errors import ConfigError, StreamdetError

_PATIENCE_SECONDS = 20


@contextmanager
def cluster_at(address: str) -> Iterator[tuple[Executor, int]]:
    """And how many workers it has."""
    try:
        import dask
        import distributed
    except ImportError:
        raise ConfigError("--scheduler needs streamdet's dask extra") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its errors are raised too
    # Blocks pass through the scheduler on purpose: it can then give a lost task to another worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        try:
            client = distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StreamdetError(f"no Dask scheduler answers at {address}: {error}") from None
        with client:
            try:
                client.wait_for_workers(1, _PATIENCE_SECONDS)
                versions = client.run(version, "streamdet", on_error="return")
                if set(versions.values()) != {version("streamdet")}:
                    raise StreamdetError(f"each worker needs streamdet {version('streamdet')}")
                yield client.get_executor(pure=False), len(versions)
            except (distributed.KilledWorker, CancelledError, OSError) as error:
                raise StreamdetError(f"the Dask cluster at {address} failed: {error}") from None
