"""PostgreSQL under `pgbench -S -R`, with its own user, data in memory and only a Unix socket."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.bench import CPUS, Bench, progress, wait_until
from benchmarks.matrix.arms import STANDBY_CGROUP
from benchmarks.matrix.service import Service
from monitor.errors import GivewayError

_USER = "postgres"
_AS_USER = ["setpriv", f"--reuid={_USER}", f"--regid={_USER}", "--clear-groups", "--pdeathsig=KILL"]
_LOAD = 0.3  # Share of all CPUs. pgbench has one constant rate.
_CLIENT_COUNT = min(4 * len(CPUS), 64)
_DRAIN_S = 0.05  # Transactions that are behind schedule finish after the batch job has ended.
_SERVER_SETTINGS = {
    "listen_addresses": "",
    "fsync": "off",
    "autovacuum": "off",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
    "bgwriter_delay": "10s",
    "wal_writer_delay": "10s",
    "max_wal_size": "2MB",
    "min_wal_size": "2MB",
    "log_min_messages": "fatal",
}


def _find_program_directory() -> Path:
    programs = list(Path("/usr/lib/postgresql").glob("*/bin/pgbench"))
    if not programs:
        raise GivewayError("/usr/lib/postgresql has no pgbench.", "run scripts/bench on the host.")
    return max(programs, key=lambda path: float(path.parts[-3])).parent


class Postgres(Service):
    """pgbench cannot pause, so each run has a new one, whose warm-up is not measured."""

    def __init__(self, bench: Bench, directory: Path) -> None:
        super().__init__(bench, directory)
        self._programs, self._data = _find_program_directory(), directory / "data"
        self._connection = ["--host", str(directory), "--port", "5432", "--username", _USER]
        shutil.chown(directory, _USER, _USER)
        # A guest sees the host's cache, and would need minutes to create the database.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "giveway")
        archive = cache / f"pgbench-{self._programs.parent.name}.tar"
        if not archive.exists():
            self._create_archive(archive)
        subprocess.run(["tar", "-xf", archive, "-C", directory], check=True)
        self._start_server()

    def _create_archive(self, archive: Path) -> None:
        progress(f"postgres: creating {archive}")
        options = ["--auth=trust", "--no-sync", "--no-locale", "--wal-segsize=1", str(self._data)]
        initdb = [*_AS_USER, str(self._programs / "initdb"), *options]
        subprocess.run(initdb, check=True, cwd="/", stdout=subprocess.DEVNULL)
        self._start_server()
        pgbench = [str(self._programs / "pgbench"), *self._connection, "--initialize", "postgres"]
        subprocess.run(pgbench, check=True, capture_output=True)
        self.stop_server()
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_suffix(f".{os.getpid()}")
        subprocess.run(["tar", "-cf", partial, "-C", self.directory, "data"], check=True)
        partial.rename(archive)
        shutil.rmtree(self._data)

    def _start_server(self) -> None:
        settings = _SERVER_SETTINGS | {"unix_socket_directories": str(self.directory)}
        command = [*_AS_USER, str(self._programs / "postgres"), "-D", str(self._data), "-p", "5432"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        self._server = self.bench.scratch.spawn(STANDBY_CGROUP, command, cwd="/")
        pid_file = self._data / "postmaster.pid"

        def is_ready() -> bool:
            if self._server.poll() is not None:
                raise RuntimeError(f"postgres exited with {self._server.returncode}")
            return pid_file.exists() and "ready" in pid_file.read_text().split()

        wait_until(is_ready, "postgres to start")

    def stop_server(self) -> None:
        """Shut down cleanly, which removes its System V shared memory segment."""
        self._server.send_signal(signal.SIGINT)
        self._server.wait()

    def configure_load(self, cgroup: str, full_rate: float, duration_s: float) -> None:
        self._rate, self._duration_s = _LOAD * len(CPUS) * full_rate, duration_s

    def _list_logs(self) -> list[Path]:
        return list(self.directory.glob("transactions.*"))

    def _wait_for_pgbench(self) -> None:
        _, errors = self._pgbench.communicate()
        if self._pgbench.returncode:
            raise RuntimeError(f"pgbench exited with {self._pgbench.returncode}: {errors.decode()}")

    def prepare_run(self, cgroup: str, seed: int) -> None:
        command = [str(self._programs / "pgbench"), *self._connection, "--select-only"]
        command += ["--no-vacuum", f"--rate={self._rate}", "--time=3600", f"--random-seed={seed}"]
        command += [f"--client={_CLIENT_COUNT}", f"--jobs={max(len(CPUS) // 2, 1)}"]
        command += ["--log", f"--log-prefix={self.directory}/transactions", "postgres"]
        self._pgbench = self.bench.scratch.spawn(cgroup, command, stderr=subprocess.PIPE)

        def has_logged() -> bool:
            if self._pgbench.poll() is not None:
                self._wait_for_pgbench()
            return any(path.stat().st_size for path in self._list_logs())

        wait_until(has_logged, "the first transactions")
        self.started_s = time.monotonic()  # Every backend exists by now.

    def run_load(self, seed: int) -> None:
        self._start_us = time.time() * 1e6
        time.sleep(self._duration_s)

    def collect_latencies_us(self) -> list[float]:
        time.sleep(_DRAIN_S)
        self._pgbench.send_signal(signal.SIGALRM)  # As at the end of --time: it flushes its logs.
        self._wait_for_pgbench()
        tables = []
        for path in self._list_logs():
            tables.append(np.loadtxt(path, dtype=np.int64, usecols=(2, 4, 5), ndmin=2))
            path.unlink()
        # With --rate, the logged latency counts from the scheduled start, so it includes the lag.
        latency_us, end_s, end_us = np.concatenate(tables).T
        offset_us = end_s * 10**6 + end_us - latency_us - self._start_us
        return list(latency_us[(offset_us >= 0) & (offset_us < self._duration_s * 1e6)].tolist())
