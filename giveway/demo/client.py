"""An open-loop Redis client: `python -m giveway.demo.client SOCKET`.

Each line of standard input, `RATE SECONDS SEED`, starts a run. Requests leave on a Poisson schedule
whether or not earlier ones were answered, and latency counts from the scheduled time, so a stall
cannot hide the requests that it delays. Prints each run's latencies as a JSON list of microseconds.
"""

import gc
import json
import random
import select
import socket
import sys
import time

_FILL = b"SETRANGE visitors 2000000 x\r\n"
_REQUEST = b"BITCOUNT visitors\r\n"  # Counts over 2 MB, and answers in one line.


def send_requests(server: socket.socket, rate: float, seconds: float, seed: int) -> list[float]:
    arrivals = random.Random(seed)
    due_s = [0.0]
    while due_s[-1] < seconds:
        due_s.append(due_s[-1] + arrivals.expovariate(rate))

    answered_s: list[float] = []
    sent, start_s = 0, time.monotonic()
    while len(answered_s) < len(due_s):
        wait_s = max(start_s + due_s[sent] - time.monotonic(), 0) if sent < len(due_s) else None
        if select.select([server], (), (), wait_s)[0]:
            replies = server.recv(65536)
            if not replies:
                raise SystemExit("redis-server closed the connection")
            answered_s += [time.monotonic() - start_s] * replies.count(b"\n")
        while sent < len(due_s) and start_s + due_s[sent] <= time.monotonic():
            server.sendall(_REQUEST)
            sent += 1
    return [round(1e6 * (end - due), 1) for due, end in zip(due_s, answered_s, strict=True)]


def main(socket_path: str) -> None:
    server = socket.socket(socket.AF_UNIX)
    server.connect(socket_path)
    server.sendall(_FILL)
    server.recv(64)
    gc.disable()
    for line in sys.stdin:
        rate, seconds, seed = line.split()
        print(json.dumps(send_requests(server, float(rate), float(seconds), int(seed))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
