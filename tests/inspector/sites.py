"""The two ways in which the tests serve the inspector: one process on SQLite, or as it is deployed."""

import contextlib
import secrets
import threading

from programs import need
from serving.hosting import Api, hosted
from storage.services import cluster, fresh_database, temporal

from retinue import Runner
from retinue.server import create_app
from retinue.temporal import Temporal, Worker

_NGINX = """
daemon off; master_process off; pid pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location /tools/agents/ {{ proxy_pass {target}/; proxy_set_header Host $http_host; proxy_http_version 1.1; }}
    }}
}}
"""


class Proxy(cluster.Service):
    name = "nginx"

    def __init__(self, target):
        super().__init__()
        self.port = cluster.free_port()
        self.url = f"http://127.0.0.1:{self.port}/tools/agents"
        (self.folder / "nginx.conf").write_text(_NGINX.format(port=self.port, target=target))

    def command(self):
        return [need("nginx"), "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]

    def is_ready(self):
        return cluster.is_listening(self.port)


class Site:
    """Serves members until `stack` closes. `deployed` means PostgreSQL, workers, and nginx with a path prefix."""

    def __init__(self, stack, folder, deployed):
        self._stack, self._deployed = stack, deployed
        self.db = fresh_database() if deployed else folder / "runs.db"

    def runner(self, member, **options):
        """For making runs in ways that the API has no route for."""
        return self._stack.enter_context(Runner(member, db=self.db, **options))

    def serve(self, *members, **options):
        """A client of the new server. With no member, it serves the journal alone."""
        workers = None
        if self._deployed and members:
            workers = Temporal(temporal().address, task_queue=secrets.token_hex(6))
            self._stack.enter_context(_working([self.runner(member, workers=workers) for member in members]))
        runners = [self.runner(member, workers=workers) for member in members] or self.runner(None)
        url = self._stack.enter_context(hosted(create_app(runners, drain_seconds=0, **options)))
        return self.client(self._stack.enter_context(Proxy(url)).url if self._deployed else url)

    def client(self, url, token=None):
        return self._stack.enter_context(Api(url, token))


@contextlib.contextmanager
def _working(runners):
    worker = Worker(runners, drain_seconds=0)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()
