"""A team's real services, on loopback: PostgreSQL, S3, an MLflow server with logins, and Ray."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

HOST = "127.0.0.1"
# One word, so that one search finds any of the passwords.
SECRET = "swordfish"
USER, PASSWORD = "ana", f"{SECRET}-of-the-server"
DATABASE_PASSWORD = f"a/{SECRET} of the database"


def find_free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def find_program(name, package, *extra_directories):
    path = shutil.which(
        name, path=os.pathsep.join([os.environ["PATH"], *map(str, extra_directories)])
    )
    return path or pytest.skip(f"needs {name}, from {package}, on the PATH")


class Service:
    """A process group that is ready once `is_ready` returns, and is killed on exit."""

    stop_signal = signal.SIGKILL

    def __init__(self, directory, command, env=None, **options):
        self.directory, self._log = directory, directory / "service.log"
        self._command = [str(argument) for argument in command]
        self._options = {"cwd": directory, "env": {**os.environ, **(env or {})}, **options}

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True, **self._options
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + 180
        while True:
            try:
                return self.is_ready()
            except Exception as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(self._log.read_text()[-3000:]) from error
                time.sleep(0.2)

    def stop(self):
        self._process.send_signal(self.stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()


class Postgres(Service):
    stop_signal = signal.SIGQUIT

    def __init__(self, directory):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = Path(find_program("initdb", "PostgreSQL", *debian)).resolve()
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It cannot run as root.
        if user:
            shutil.chown(directory, **user)
        (directory / "password").write_text(DATABASE_PASSWORD)
        options = [
            "-U",
            USER,
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "-E",
            "UTF8",
        ]
        create = [initdb, "-D", "data", "--no-locale", *options]
        subprocess.run(create, cwd=directory, check=True, stdout=subprocess.DEVNULL, **user)
        (self.port,) = find_free_ports(1)
        self.uri = f"postgresql+psycopg2://{USER}:{DATABASE_PASSWORD}@{HOST}:{self.port}/postgres"
        listen = ["-h", HOST, "-p", self.port, "-k", ""]
        super().__init__(
            directory, [initdb.with_name("postgres"), "-D", "data", "-F", *listen], **user
        )

    def is_ready(self):
        import psycopg2

        login = {"user": USER, "password": DATABASE_PASSWORD, "dbname": "postgres"}
        psycopg2.connect(host=HOST, port=self.port, **login).close()


class S3(Service):
    """SeaweedFS, with the bucket `team` and the keys `writer` and `reader`."""

    def __init__(self, directory):
        weed = find_program("weed", "SeaweedFS")
        permissions = {"writer": ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}
        identities = [
            {
                "name": key,
                "credentials": [{"accessKey": key, "secretKey": SECRET}],
                "actions": actions,
            }
            for key, actions in permissions.items()
        ]
        (directory / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        options = {
            **ports,
            "ip": HOST,
            "ip.bind": HOST,
            "dir": directory,
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": directory / "filer.sock",
            "s3.localSocket": directory / "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": "s3.json",
        }
        arguments = [f"-{name}={value}" for name, value in options.items()]
        super().__init__(directory, [weed, "server", "-s3", *arguments])
        self.address = f"http://{HOST}:{ports['s3.port']}"
        self.env = {
            "MLFLOW_S3_ENDPOINT_URL": self.address,
            "AWS_ACCESS_KEY_ID": "writer",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def is_ready(self):
        import boto3
        from botocore.config import Config

        session = boto3.Session("writer", SECRET, region_name="us-east-1")
        once = Config(retries={"total_max_attempts": 1})
        self.client = session.client("s3", endpoint_url=self.address, config=once)
        if not self.client.list_buckets()["Buckets"]:
            self.client.create_bucket(Bucket="team")
        self.client.put_object(Bucket="team", Key="ready", Body=b"yes")


class MlflowServer(Service):
    """A server with basic auth. `USER` is the admin; other users have read access."""

    def __init__(self, directory, postgres, s3):
        (self.port,) = find_free_ports(1)
        self.address = f"http://{HOST}:{self.port}"
        self.uri = f"http://{USER}:{PASSWORD}@{HOST}:{self.port}"
        (directory / "auth.ini").write_text(
            "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///logins.db\n"
            f"admin_username = {USER}\nadmin_password = {PASSWORD}\nauth_cache_ttl_seconds = 600\n"
        )
        env = {
            **s3.env,
            "MLFLOW_BACKEND_STORE_URI": postgres.uri,
            "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
            "MLFLOW_FLASK_SERVER_SECRET_KEY": "for tests",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        options = ["--host", HOST, "--port", self.port, "--workers", 1, "--app-name", "basic-auth"]
        options += ["--artifacts-destination", "s3://team/proxied"]
        super().__init__(directory, [sys.executable, "-m", "mlflow", "server", *options], env)

    def is_ready(self):
        import requests

        requests.get(f"{self.address}/health", timeout=60).raise_for_status()


class OldMlflowServer(Service):
    """The oldest supported server release, run from a separate environment."""

    def __init__(self, directory):
        command = os.environ.get("MARS_OLD_MLFLOW") or pytest.skip(
            "needs MARS_OLD_MLFLOW, the path of the `mlflow` command of MLflow 2.22"
        )
        (port,) = find_free_ports(1)
        self.address = f"http://{HOST}:{port}"
        options = ["--host", HOST, "--port", port, "--workers", 1]
        env = {"PATH": f"{Path(command).parent}{os.pathsep}{os.environ['PATH']}"}
        super().__init__(directory, [command, "server", *options], env)

    is_ready = MlflowServer.is_ready


class Ray(Service):
    """A head that has no CPU, and one worker node that has the resource `far`."""

    stop_signal = signal.SIGINT
    _SCRIPT = """
import pathlib, signal, sys
from ray.cluster_utils import Cluster

cluster = Cluster(enable_token_auth=False)
node = {"node_ip_address": "127.0.0.1", "temp_dir": sys.argv[1]}
try:
    head = {"include_dashboard": False, "ray_client_server_port": int(sys.argv[2])}
    cluster.add_node(num_cpus=0, **head, **node)
    cluster.add_node(num_cpus=2, resources={"far": 2}, **node)
    pathlib.Path("address").write_text(cluster.address)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pause()
finally:
    cluster.shutdown()
"""

    def __init__(self, directory, env):
        # Even with usage statistics off, a head queries the clouds' metadata services which one it
        # runs on, unless this file in its home specifies it.
        (directory / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.env = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # Or it still reports that they are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback, with no probe for an address.
            "RAY_AUTH_MODE": "disabled",
            "RAY_TMPDIR": str(directory),
        }
        (self.client_port,) = find_free_ports(1)
        command = [sys.executable, "-c", self._SCRIPT, directory / "ray", self.client_port]
        super().__init__(directory, command, {**env, **self.env, "HOME": str(directory)})

    def is_ready(self):
        self.address = (self.directory / "address").read_text()
        assert self.address.startswith(HOST)
        socket.create_connection((HOST, self.client_port)).close()
