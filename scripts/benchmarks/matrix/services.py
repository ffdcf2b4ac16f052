"""The services that `load` drives, and the calibration of every service's request rate."""

import json
import random
import socket
import subprocess
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.bench import CPUS, ICOUNT, SLOWDOWN, Bench, progress, wait_until
from benchmarks.matrix import arms
from benchmarks.matrix.cells import TUNING, Cell
from benchmarks.matrix.postgres import Postgres
from benchmarks.matrix.service import Service, measure_run

_REQUEST_WORK_US = 500
_LOADS = (0.1, 0.4)  # Shares of the CPUs that the service can use, which alternate.
_PHASE_S = 0.25
_CALIBRATION_S = 0.5


class _TriggeredService(Service):
    """Its load generator stays alive, and does one run for each seed on its standard input."""

    parallelism = len(CPUS)
    _generator: "subprocess.Popen[bytes] | None" = None

    @abstractmethod
    def _build_arguments(self, duration_s: float, schedule: list[str]) -> list[str]: ...

    def configure_load(self, cgroup: str, full_rate: float, duration_s: float) -> None:
        if self._generator:
            self._generator.communicate()  # It exits at the end of its input.
        rates = [load * self.parallelism * full_rate for load in _LOADS]
        schedule = [str(value) for value in (*rates, _PHASE_S, _PHASE_S)]
        command = [self.bench.load, *self._build_arguments(duration_s, schedule)]
        self._generator = self.bench.scratch.spawn(
            cgroup, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.started_s = time.monotonic()

    def run_load(self, seed: int) -> None:
        assert self._generator and self._generator.stdin and self._generator.stdout
        self._generator.stdin.write(b"%d\n" % seed)
        self._generator.stdin.flush()
        if not self._generator.stdout.peek(1):  # type: ignore[attr-defined]
            raise RuntimeError(f"the load generator exited with {self._generator.wait()}")

    def collect_latencies_us(self) -> list[float]:
        assert self._generator and self._generator.stdout
        return list(json.loads(self._generator.stdout.readline()))


class _Synthetic(_TriggeredService):
    def __init__(
        self,
        bench: Bench,
        directory: Path,
        mode: str = "serve",
        threads_per_cpu: int = 1,
        writes_log: bool = False,
    ) -> None:
        super().__init__(bench, directory)
        self._mode = mode
        self._thread_count, self._writes_log = threads_per_cpu * len(CPUS), writes_log

    def _build_arguments(self, duration_s: float, schedule: list[str]) -> list[str]:
        # Under icount a CPU is faster while the others idle, so turns are no measure of time.
        work = f"{_REQUEST_WORK_US}us" if ICOUNT else str(self.bench.turns(_REQUEST_WORK_US))
        log = [str(self.log_path)] if self._writes_log else []
        return [self._mode, str(self._thread_count), str(duration_s), "-", work, *schedule, *log]


class _SocketService(_TriggeredService):
    request: str
    reply_ending: str

    @property
    def socket_path(self) -> str:
        return str(self.directory / "socket")

    def _start_server(self, command: list[str], first_request: str) -> None:
        server = self.bench.scratch.spawn(arms.STANDBY_CGROUP, command)

        def send_first_request() -> bytes:
            if server.poll() is not None:
                raise RuntimeError(f"{command[0]} exited with {server.returncode}")
            with socket.socket(socket.AF_UNIX) as client:
                if client.connect_ex(self.socket_path):
                    return b""
                client.sendall(first_request.encode())
                return client.recv(1 << 16)

        wait_until(send_first_request, f"a reply from {command[0]}")

    def _build_arguments(self, duration_s: float, schedule: list[str]) -> list[str]:
        exchange = [self.request, self.reply_ending]
        return ["ask", self.socket_path, str(duration_s), "-", *exchange, *schedule]


class _Redis(_SocketService):
    """One thread, which counts the bits of 1 MB."""

    parallelism = 1
    request, reply_ending = "BITCOUNT seen\r\n", "\r\n"

    def __init__(self, bench: Bench, directory: Path) -> None:
        super().__init__(bench, directory)
        command = ["redis-server", "--port", "0", "--unixsocket", self.socket_path, "--save", ""]
        command += ["--dir", str(directory), "--hz", "1"]  # Its timer runs during other cells too.
        self._start_server(command, f"SETRANGE seen {1_000_000 // SLOWDOWN} x\r\n")


class _Nginx(_SocketService):
    """A worker for each CPU, which compresses a 16 kB page and logs the request."""

    request = "GET / HTTP/1.1\r\nHost: bench\r\nAccept-Encoding: gzip\r\n\r\n"
    reply_ending = "0\r\n\r\n"

    def __init__(self, bench: Bench, directory: Path) -> None:
        super().__init__(bench, directory)
        generator = random.Random(1)
        words = [
            "".join(generator.choices("etaoinshrdlu", k=generator.randint(2, 9)))
            for _ in range(400)
        ]
        (directory / "index.html").write_text(
            " ".join(generator.choices(words, k=2500 // SLOWDOWN))
        )
        temporary_paths = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (directory / "nginx.conf").write_text(
            f"daemon off; user root; pid pid; worker_processes {len(CPUS)}; events {{}} http {{"
            f"access_log {self.log_path}; gzip on;"
            "keepalive_requests 1000000000; keepalive_time 1d; keepalive_timeout 1d;"
            "client_header_timeout 1d;"
            + "".join(f"{kind}_temp_path temp;" for kind in temporary_paths)
            + f"server {{ listen unix:{self.socket_path}; root {directory}; }} }}"
        )
        command = ["nginx", "-p", str(directory), "-c", "nginx.conf", "-e", "stderr"]
        self._start_server(command, self.request)


SYNTHETIC_SERVICES: dict[str, Callable[[Bench, Path], Service]] = {
    "synthetic": partial(_Synthetic, mode="shard"),
    "synthetic-pool": partial(_Synthetic, threads_per_cpu=4),
    "synthetic-log": partial(_Synthetic, writes_log=True),
}
_SERVICES: dict[str, Callable[[Bench, Path], Service]] = {
    **SYNTHETIC_SERVICES,
    "postgres": Postgres,
    "redis": _Redis,
    "nginx": _Nginx,
}


def _measure_full_rate(bench: Bench, name: str, service: Service) -> float:
    """Return the requests per CPU second of server and client together.

    Measured beside idle-priority spinners, since a CPU may be slower while the others are busy.
    """
    arm = arms.ARMS[arms.IDLE]
    with arms.apply_arm(bench, arm):
        service.configure_load(arm.layout.service, 4000 / SLOWDOWN, _CALIBRATION_S)
        run = measure_run(bench, service, Cell(TUNING, name, "spinners"), arm, 0)
    return len(run.latencies_us) / _CALIBRATION_S / run.service_cores


@contextmanager
def start_services(
    bench: Bench, names: Iterable[str], duration_s: float
) -> Iterator[dict[str, Service]]:
    """Start each service once, in the standby cgroup, so that every arm gets the same rate."""
    bench.scratch.make(arms.STANDBY_CGROUP)
    # In memory, so that no disk decides a latency.
    with tempfile.TemporaryDirectory(prefix="giveway-", dir="/dev/shm") as top:
        Path(top).chmod(0o711)  # PostgreSQL has its own user.
        services: dict[str, Service] = {}
        try:
            for name in dict.fromkeys(names):
                directory = Path(top, name)
                directory.mkdir(mode=0o700)
                service = services[name] = _SERVICES[name](bench, directory)
                full_rate = 1e6 / _REQUEST_WORK_US
                if name not in SYNTHETIC_SERVICES:
                    full_rate = _measure_full_rate(bench, name, service)
                    progress(f"{name}: {1e6 / full_rate:.0f} us of CPU time per request")
                service.configure_load(arms.STANDBY_CGROUP, full_rate, duration_s)
            yield services
        finally:
            for service in services.values():
                service.stop_server()
            bench.scratch.kill(arms.STANDBY_CGROUP)
