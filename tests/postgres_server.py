"""A private PostgreSQL cluster in a temporary folder, which listens on a socket there and nowhere else."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PASSWORD = "correct-horse-9"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Cluster:
    def __init__(self, folder):
        self.folder = folder

    def url(self, database="postgres", user="postgres", password=PASSWORD):
        login = f"{user}:{password}" if password else user
        return f"postgresql://{login}@{quote(str(self.folder), safe='')}:5432/{database}"

    def connect(self, database="postgres"):
        import psycopg

        return psycopg.connect(self.url(database), autocommit=True)

    def create(self, database, script):
        """Returns the superuser's URL."""
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {database}")
        with self.connect(database) as connection:
            connection.execute(script)
        return self.url(database)

    def start(self):
        options = f"-c listen_addresses= -k {self.folder} -p 5432 -c fsync=off"
        self.run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "--wait", "-D", "data", "-m", "fast")

    def run(self, program, *arguments):
        # The server refuses to run as root.
        owner = self.folder.stat()
        identity = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        subprocess.run([programs() / program, *arguments], cwd=self.folder, check=True, capture_output=True, **identity)


@contextmanager
def running_cluster():
    # Not under pytest's folders, which another user cannot enter and whose paths are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="weightloop-pg-") as name:
        cluster = Cluster(Path(name))
        (cluster.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            for path in (cluster.folder, cluster.folder / "password"):
                shutil.chown(path, "nobody")
        login = ["--username=postgres", "--auth=scram-sha-256", "--pwfile=password"]
        cluster.run("initdb", "-D", "data", "--no-sync", "--encoding=UTF8", "--locale=C", *login)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
