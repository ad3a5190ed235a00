"""Capturing what native code prints. An engine's log is the only record of the passes that it ran."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def captured_output() -> Iterator[list[str]]:
    """Divert all that the process prints, so use it only in a sandbox. Afterwards the list holds the text."""
    text: list[str] = []
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        saved = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in saved:
                os.dup2(log.fileno(), stream)
            yield text
        finally:
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)
            log.seek(0)
            text.append(log.read().decode(errors="replace"))
