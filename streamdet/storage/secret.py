"""The random secret that entities' keys are made with. It is kept apart from the keys."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from streamdet.core.errors import StreamdetError
from streamdet.storage.database import Database
from streamdet.storage.pages import sync_folder


def load_secret(database: Database, path: Path) -> bytes:
    """Sixteen bytes, from whatever the file holds. New state makes the file if it is missing."""
    known = database.load_one("secret", "")
    if not known and not path.exists():
        # Linked when whole, so that a crash leaves no short file and a race no second one.
        with tempfile.NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
            file.write(secrets.token_hex(32).encode())
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)
        sync_folder(path.parent)
    digest = hashlib.sha256(path.read_bytes().strip() if path.exists() else b"").digest()
    secret, check = digest[:16], digest[16:24].hex()
    if not known:
        database.save("secret", {"": check})
    elif known != check:
        raise StreamdetError(
            f"{path} is missing, or is not the key that {database.folder} was made with; put that "
            "one back, or remove the folder to start afresh"
        )
    return secret
