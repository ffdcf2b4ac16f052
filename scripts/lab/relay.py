"""Carry the command's input, output and exit status between the caller and guest/run.sh.

The control port sends two lines: `started`, then the exit status. Each output port ends with
a random mark instead of an end of file, which a process left in the background would hold up.
"""

import contextlib
import os
import select
import socket
import threading
import time
from typing import NamedTuple

CHUNK_BYTES = 65536


class Ports(NamedTuple):
    """The host's ends of the guest's virtio ports, in the order that guest/run.sh expects."""

    stdin: socket.socket
    stdout: socket.socket
    stderr: socket.socket
    control: socket.socket
    tunnel: socket.socket


class GuestLostError(Exception):
    """The guest gave no exit status."""

    def __init__(self, *, started: bool, timed_out: bool) -> None:
        super().__init__()
        self.started = started
        self.timed_out = timed_out


class MarkedStream:
    """Passes bytes on until the end mark, however the reads split it."""

    def __init__(self, end_mark: str) -> None:
        # The NUL is rare in output, so hardly anything is held back as a possible mark.
        self._mark = b"\0" + end_mark.encode()
        self._held = b""
        self.ended = False

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes that are now known to be output."""
        data, mark, _ = (self._held + chunk).partition(self._mark)
        self._held, self.ended = b"", bool(mark)
        start = data.rfind(b"\0")
        if not self.ended and start >= 0 and self._mark.startswith(data[start:]):
            data, self._held = data[:start], data[start:]
        return data


def relay(ports: Ports, end_mark: str, boot_timeout_s: float, timeout_s: float | None) -> int:
    """Copy output until the command has ended, and return its exit status."""
    outputs = {ports.stdout: (1, MarkedStream(end_mark)), ports.stderr: (2, MarkedStream(end_mark))}
    pending = [*outputs, ports.control]
    report = b""
    deadline_s: float | None = time.monotonic() + boot_timeout_s
    while pending:
        left_s = None if deadline_s is None else deadline_s - time.monotonic()
        if left_s is not None and left_s <= 0:
            raise GuestLostError(started=bool(report), timed_out=True)
        for port in select.select(pending, [], [], left_s)[0]:
            chunk = port.recv(CHUNK_BYTES)
            if not chunk:
                pending.remove(port)
            elif port is ports.control:
                if not report:
                    deadline_s = None if timeout_s is None else time.monotonic() + timeout_s
                report += chunk
                if report.count(b"\n") == 2:
                    pending.remove(port)
            else:
                fd, stream = outputs[port]
                _write_all(fd, stream.feed(chunk))
                if stream.ended:
                    pending.remove(port)
    if report.count(b"\n") < 2:
        raise GuestLostError(started=bool(report), timed_out=False)
    return int(report.split()[1])


def forward_stdin(port: socket.socket) -> None:
    """Feed piped input to the command. A terminal is left alone, and reads as empty."""

    def copy() -> None:
        with contextlib.suppress(OSError):  # No input at all, or the guest is gone.
            while not os.isatty(0) and (chunk := os.read(0, CHUNK_BYTES)):
                port.sendall(chunk)
        with contextlib.suppress(OSError):
            port.shutdown(socket.SHUT_WR)

    threading.Thread(target=copy, daemon=True).start()


def _write_all(fd: int, data: bytes) -> None:
    while data:
        select.select([], [fd], [])  # The caller's pipe may be non-blocking.
        data = data[os.write(fd, data) :]
