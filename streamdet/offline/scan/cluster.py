"""A Dask cluster, as an executor for a scan."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version

from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.distance.batch.shared_out import Cluster

_TIMEOUT_SECONDS = 20


@contextmanager
def cluster_at(address: str) -> Iterator[Cluster]:
    try:
        import dask
        import distributed
    except ImportError:
        raise ConfigError("--scheduler needs streamdet's dask extra") from None
    if address.startswith("tls:") and not dask.config.get("distributed.comm.tls.ca-file"):
        raise ConfigError("a tls:// address needs certificates in Dask's own config")
    for name in ("distributed", "tornado", "asyncio"):  # their errors are raised too
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # Blocks pass through the scheduler on purpose: it can then give a lost task to another worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        try:
            client = distributed.Client(address, timeout=_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StreamdetError(f"no Dask scheduler answers at {address}: {error}") from None

        def count_workers() -> int:
            client.wait_for_workers(1, _TIMEOUT_SECONDS)
            return len(client.nthreads())

        with client:
            try:
                count_workers()
                versions = client.run(version, "streamdet", on_error="return")
                if set(versions.values()) != {version("streamdet")}:
                    raise StreamdetError(f"each worker needs streamdet {version('streamdet')}")
                yield Cluster(client.get_executor(pure=False), count_workers)
            except (distributed.KilledWorker, CancelledError, OSError) as error:
                cause = str(error) or "the scheduler has gone"
                raise StreamdetError(f"the Dask cluster at {address} failed: {cause}") from None
