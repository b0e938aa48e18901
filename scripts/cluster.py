"""Runs PostgreSQL, Temporal, two workers and the server on loopback, until Ctrl+C.

    python scripts/cluster.py [TARGET] [--model MODEL] [--port 8000]

Its data is temporary. The tests and the soak start their services with the classes here.
"""

import argparse
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
EXAMPLE = f"{ROOT}/examples/support/desk.py:desk"


class ClusterError(Exception):
    pass


def find(program, package):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*debian, ROOT / ".cache" / "conda" / "bin", os.environ["PATH"], "/usr/sbin"]
    if found := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return found
    raise ClusterError(f"{program} is not installed. Run scripts/install-tools, or install {package}.")


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Service:
    """A process with a folder of its own. It can be stopped and started again, and `with` removes both."""

    name = "service"
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"retinue-{self.name}-"))
        self.log = self.folder / "log"
        self.process = None
        self.options = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        with self.log.open("ab") as log:
            # In its own session, so that Ctrl+C reaches only this script, which stops things in order.
            self.process = subprocess.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self.options
            )
        deadline = time.monotonic() + 90
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise ClusterError(f"{self.name} did not start:\n{self.output()[-2000:]}")
            time.sleep(0.05)

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how or self.stop_signal)
            self.process.send_signal(signal.SIGCONT)
            try:
                self.process.wait(40)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def output(self):
        return self.log.read_text(errors="replace")


class Postgres(Service):
    name = "postgres"
    stop_signal = signal.SIGINT  # its "fast" shutdown

    def __init__(self, *settings, programs=None):
        self._programs = programs or Path(find("initdb", "postgresql")).resolve().parent
        super().__init__()
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self._settings = [f"listen_addresses={HOST}", f"port={self.port}", "unix_socket_directories=", *settings]
        self.options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def url(self, database="postgres"):
        return f"postgresql://retinue:{self.password}@{HOST}:{self.port}/{database}"

    def sql(self, statement, database="postgres"):
        command = [self._programs / "psql", "-XAtqc", statement, self.url(database)]
        return subprocess.check_output(command, text=True).strip()

    def start(self):
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(self.password)
            (self.folder / "password").chmod(0o644)  # the folder is private
            how = ["-U", "retinue", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--locale=C", "-N"]
            made = subprocess.run([self._programs / "initdb", *how, "data"], capture_output=True, **self.options)
            if made.returncode:
                raise ClusterError(f"initdb failed:\n{made.stderr.decode()}")
        super().start()

    def command(self):
        return [self._programs / "postgres", "-D", "data", *(f"--{setting}" for setting in self._settings)]

    def is_ready(self):
        check = [self._programs / "pg_isready", "-q", "-d", self.url()]
        return is_listening(self.port) and subprocess.run(check).returncode == 0


class PgBouncer(Service):
    """In transaction mode, with few server connections, so that each is shared."""

    name = "pgbouncer"

    def __init__(self, postgres, *settings):
        self._program = find("pgbouncer", "pgbouncer")
        super().__init__()
        self.port, self._postgres = free_port(), postgres
        self.options = postgres.options | {"cwd": self.folder}
        if "user" in self.options:
            os.chown(self.folder, self.options["user"], self.options["group"])
        lines = [
            *("[databases]", f"* = host={HOST} port={postgres.port}", "[pgbouncer]", "unix_socket_dir ="),
            *(f"listen_addr = {HOST}", f"listen_port = {self.port}", "auth_type = scram-sha-256", "auth_file = users"),
            *("pool_mode = transaction", "default_pool_size = 3", "server_round_robin = 1", "server_login_retry = 1"),
            *settings,
        ]
        for name, text in {"settings.ini": "\n".join(lines), "users": f'"retinue" "{postgres.password}"'}.items():
            (self.folder / name).write_text(text + "\n")
            (self.folder / name).chmod(0o644)  # the folder is private

    def url(self, database="postgres"):
        return f"postgresql://retinue:{self._postgres.password}@{HOST}:{self.port}/{database}"

    def command(self):
        return [self._program, "settings.ini"]

    def is_ready(self):
        return is_listening(self.port)


class TemporalServer(Service):
    name = "temporal"
    stop_signal = signal.SIGKILL  # asked politely, it waits seconds for its clients

    def __init__(self, *, persistent=False):
        self._program = find("temporal", "temporalio-cli from conda-forge")
        super().__init__()
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self._storage = ["--db-filename", self.folder / "temporal.db"] if persistent else []
        self.options = {"env": os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}}

    def command(self):
        no_version_check = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        where = ["--headless", "--ip", HOST, "--port", str(self.port)]
        return [self._program, "server", "start-dev", *where, *self._storage, *no_version_check]

    def is_ready(self):
        check = [self._program, "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        return is_listening(self.port) and subprocess.run(check, capture_output=True, **self.options).returncode == 0


class Worker(Service):
    name = "worker"

    def __init__(self, target, db, temporal, *arguments, env=None):
        super().__init__()
        self._arguments = [target, "--temporal", temporal, *arguments]
        self.options = {"env": os.environ | {"RETINUE_DB": db} | (env or {})}  # `ps` would show an argument's password

    def command(self):
        return [sys.executable, "-m", "retinue", self.name, *map(str, self._arguments)]

    def start(self):
        self.log.touch()
        self._starts = self.output().count("Waiting for runs")
        super().start()

    def is_ready(self):
        return self.output().count("Waiting for runs") > self._starts


class Server(Worker):
    name = "serve"

    def __init__(self, target, db, temporal, port, *arguments, env=None):
        if is_listening(port):
            raise ClusterError(f"Port {port} is in use. Give another with --port.")
        super().__init__(target, db, temporal, "--host", HOST, "--port", port, *arguments, env=env)
        self.port = port

    def is_ready(self):
        return is_listening(self.port)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", nargs="?", default=EXAMPLE, help="by default, the support desk example")
    parser.add_argument(
        "--model", help="for members that have none; by default $RETINUE_MODEL, or for the example local"
    )
    parser.add_argument("--port", type=int, default=8000, help="the server's port")
    options = parser.parse_args()
    if options.target == EXAMPLE:
        options.model = options.model or os.environ.get("RETINUE_MODEL") or "local"
    model = ["--model", options.model] if options.model else []
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)

    with ExitStack() as stack:
        postgres, temporal = stack.enter_context(Postgres()), stack.enter_context(TemporalServer())
        fleet = options.target, postgres.url(), temporal.address
        workers = [stack.enter_context(Worker(*fleet, *model)) for _ in range(2)]
        server = stack.enter_context(Server(*fleet, options.port or free_port(), *model))
        print(f"Server      http://{HOST}:{server.port}  (log: {server.log})")
        print(f"PostgreSQL  {postgres.url()}")
        print(f"Temporal    {temporal.address}")
        for worker in workers:
            print(f"Worker      pid {worker.process.pid}  (log: {worker.log})")
        print("Kill a worker to watch its runs move. Ctrl+C stops everything.", flush=True)
        server.process.wait()
        raise ClusterError(f"The server stopped:\n{server.output()[-2000:]}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        pass
    except ClusterError as error:
        sys.exit(str(error))
