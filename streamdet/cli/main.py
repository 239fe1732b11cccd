"""The `streamdet` command. Commands import what they need when they run, so help is instant."""

import gc
import logging
import os
import sys
from typing import NoReturn

import click

from streamdet.cli.demo import demo
from streamdet.cli.explain import explain
from streamdet.cli.init import init
from streamdet.cli.relearn import relearn
from streamdet.cli.replay import replay
from streamdet.cli.run import run
from streamdet.cli.scan import scan
from streamdet.cli.text import tell
from streamdet.cli.tune import tune
from streamdet.core.errors import StreamdetError
from streamdet.core.masking import mask_cards


@click.group(
    commands=[demo, init, replay, tune, explain, run, scan, relearn],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="streamdet")
def streamdet() -> None:
    """Find exact, explained outliers in streams of transactions.

    Start with `streamdet demo`.
    """


class _Notices(logging.Handler):
    def filter(self, record: logging.LogRecord) -> bool:
        # Not in `emit`: masking may have to compile, and the compiler logs while it holds a lock.
        record.msg, record.args = mask_cards(record.getMessage()), ()
        return True

    def emit(self, record: logging.LogRecord) -> None:
        tell(self.format(record), masked=True)


class _NeedlessImports:
    """Arrow, LightGBM and numba load these if they are there, which can take most of a second."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "sklearn", "scipy.linalg"):
            raise ModuleNotFoundError(f"streamdet does without {name}", name=name)


def main() -> NoReturn:
    sys.meta_path.insert(0, _NeedlessImports())
    # The imports make many objects that live for good, and collecting among them is slow.
    gc.set_threshold(200_000)
    # Or a file that is opened later would take its place, and be written to.
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    log = logging.getLogger("streamdet")
    log.addHandler(_Notices())
    log.setLevel(logging.INFO)
    try:
        status = streamdet.main(prog_name="streamdet", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except click.Abort:
        status = _fail("interrupted", 1)
    except StreamdetError as error:
        status = _fail(str(error), error.exit_status)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        status = _fail(f"{where}{error.strerror or error}", 1)
    except MemoryError:
        status = _fail("out of memory; shorten the window, or lower history.max_entities", 1)
    try:
        sys.stderr.flush()
    except OSError:  # or the interpreter's own flush would change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    gc.freeze()
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    tell(f"error: {' '.join(message.split())}")
    return status
