"""Getting one file from whichever of its addresses serves it best."""

import io
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gcdbench.runtime.console import notice, progress
from gcdbench.storage.files import fingerprint

MEGABYTE = 10**6
BLOCK_BYTES = 2**15
TIMEOUT_SECONDS = 30
PAUSE_SECONDS = (1, 4)  # Before an address is tried again, while tries bring nothing new.
TRIAL_SECONDS = 20  # How long an address is watched before it counts as slow.
SLOW_BYTES_A_SECOND = 500_000


@dataclass
class _Source:
    url: str
    file: Path  # Each has its own, so that a bad address cannot spoil another's bytes.
    seconds_left: float = 0  # Known once it has been found slow.
    failures: int = 0
    restarted: bool = False
    fault: str | None = None  # Why it was given up.

    @property
    def held(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0


def transfer(
    urls: Sequence[str], folder: Path, megabytes: int, accept: Callable[[Path], None]
) -> None:
    """Download into `folder`, going on from what it holds, until `accept` raises no OSError."""
    import requests
    import urllib3

    sources = [_Source(url, folder / fingerprint(url)) for url in urls]
    while usable := [source for source in sources if not source.fault]:
        source = min(usable, key=lambda each: (each.seconds_left, each.failures, -each.held))
        time.sleep((0, *PAUSE_SECONDS)[source.failures])
        held = source.held
        try:
            if not _fetch(source, megabytes, _patience(source, usable, megabytes)):
                continue
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
            source.failures = 0 if source.held > held else source.failures + 1
            status = getattr(getattr(error, "response", None), "status_code", None)
            if source.failures > len(PAUSE_SECONDS) or status in (401, 403, 404, 410):
                cut = isinstance(error, urllib3.exceptions.ProtocolError)
                source.fault = "the download was cut off" if cut else str(error)
            continue
        try:
            return accept(source.file)
        except OSError as error:
            if error.errno:  # A full disk is no fault of the file.
                raise
            source.file.unlink()
            # Bytes from an earlier try may be to blame, so one whole download decides.
            if not held or source.restarted:
                source.fault = str(error)
            source.restarted = True
    raise OSError("; ".join(f"{source.url}: {source.fault}" for source in sources))


def _patience(source: _Source, usable: list[_Source], megabytes: int) -> float:
    """The seconds within which another address may finish. One is left for slowness only once."""
    others = [other for other in usable if other is not source]
    if source.seconds_left or not others:
        return math.inf
    return min(o.seconds_left or megabytes * MEGABYTE / SLOW_BYTES_A_SECOND for o in others)


def _fetch(source: _Source, megabytes: int, patience: float) -> bool:
    """Whether the file is whole. If not, the rest would have taken over `patience` seconds."""
    import smart_open.http

    def connect() -> io.BufferedIOBase:
        return smart_open.http.open(
            source.url, "rb", timeout=TIMEOUT_SECONDS, buffer_size=BLOCK_BYTES
        )

    stream = connect()
    try:
        if not _resume(stream, source.held):
            stream.close()
            stream = connect()
            source.file.unlink()
        stated = getattr(stream, "content_length", -1)
        size = stated if stated > 0 else megabytes * MEGABYTE
        notice(f"Downloading {source.url} ({source.held // MEGABYTE:,} of about {megabytes:,} MB)")
        with source.file.open("ab") as file, progress("Megabytes", megabytes) as advance:
            since, start, shown = time.monotonic(), file.tell(), 0
            while block := stream.read(BLOCK_BYTES):
                file.write(block)
                advance(file.tell() // MEGABYTE - shown)
                shown = file.tell() // MEGABYTE
                if (seconds := time.monotonic() - since) > TRIAL_SECONDS:
                    left = (size - file.tell()) * seconds / (file.tell() - start)
                    if left > patience:
                        source.seconds_left = left
                        return False
                    since, start = time.monotonic(), file.tell()
        return True
    finally:
        stream.close()


def _resume(stream: io.BufferedIOBase, position: int) -> bool:
    try:
        return not position or stream.seek(position) == position
    except io.UnsupportedOperation:  # The server sends only whole files.
        return False
