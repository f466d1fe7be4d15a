"""Servers for S3, and a proxy to put in front of them.

A cell NAME is the object `fleet/cell/NAME`, and a blob is `fleet/blob/NAME`. MinIO and Ceph take
seconds to start, so the tests of one pytest worker share a server, and each has its own bucket.
"""

import contextlib
import dataclasses
import hashlib
import hmac
import http.client
import http.server
import os
import shutil
import ssl
import threading
import time
import urllib.parse
import uuid
from xml.etree import ElementTree

import pytest

from harness import PATIENCE, Host, wait_until
from servers import Server, at_close, remove_cloud_settings, reserve_port


def signature_of(method, target, headers, secret, region):
    """SigV4's scope, signed headers and signature. `headers` has lower-case names."""
    path, _, query = target.partition("?")
    pairs = urllib.parse.parse_qsl(query, keep_blank_values=True)
    query = urllib.parse.urlencode(sorted(pairs), quote_via=urllib.parse.quote)
    signed = ";".join(sorted(headers))
    lines = "".join(f"{name}:{headers[name]}\n" for name in sorted(headers))
    request = "\n".join([method, path, query, lines, signed, headers["x-amz-content-sha256"]])
    stamp = headers["x-amz-date"]
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{secret}".encode()
    for step in [*scope.split("/"), text]:
        key = hmac.digest(key, step.encode(), "sha256")
    return scope, signed, key.hex()


class S3Server(Server):
    bucket, prefix, region = "oncecache", "fleet/", "us-east-1"
    key_id, secret = "tester", "not/a+real-secret"
    # How the daemon sends a blob.
    piece_size, pieces_in_flight = 8 << 20, 4
    # The certificate to trust, if a test has put one into `folder`/certs.
    ca_file = None

    @property
    def settings(self):
        return self.settings_for(f"{'https' if self.ca_file else 'http'}://{self.authority}")

    def settings_for(self, endpoint):
        credentials = self.folder / "credentials"
        if not credentials.exists():
            credentials.write_text(
                f"[default]\naws_access_key_id = {self.key_id}\n"
                f"aws_secret_access_key = {self.secret}\n"
            )
        return [
            f"fleet.url=s3://{self.bucket}/{self.prefix.rstrip('/')}",
            f"fleet.endpoint={endpoint}",
            f"fleet.credentials_file={credentials}",
        ]

    def answers(self):
        """Also creates the bucket, if it is not there."""
        return self.request("PUT", f"/{self.bucket}")[0] in (200, 409)

    def switch_to_new_bucket(self):
        """Undoes what an earlier test did: its objects go, and the server runs.

        The name is new, because a frozen server may still carry out that test's last requests.
        """
        self.start().thaw()
        self.delete_bucket()
        self.bucket = f"oncecache-{os.urandom(4).hex()}"
        wait_until(self.answers, "the bucket is created")

    def request(self, method, target, body=b"", headers=None):
        """Signs and sends a request. Returns the status, the headers and the body."""
        headers = {
            **(headers or {}),
            "host": self.authority,
            "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
            "x-amz-content-sha256": hashlib.sha256(body).hexdigest(),
        }
        scope, signed, signature = signature_of(method, target, headers, self.secret, self.region)
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.key_id}/{scope}, "
            f"SignedHeaders={signed}, Signature={signature}"
        )
        return self.send(method, target, body, headers)

    def send(self, method, target, body, headers):
        if self.ca_file:
            trust = ssl.create_default_context(cafile=self.ca_file)
            connection = http.client.HTTPSConnection(
                self.authority, timeout=PATIENCE, context=trust
            )
        else:
            connection = http.client.HTTPConnection(self.authority, timeout=PATIENCE)
        with contextlib.closing(connection):
            # Apart, since a server that is starting can reset this, and then there is no response.
            connection.connect()
            # The server may send an error and hang up before it has the whole body.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body, headers)
            response = connection.getresponse()
            return response.status, dict(response.getheaders()), response.read()

    def listing(self, query):
        status, _, body = self.request("GET", f"/{self.bucket}?{query}")
        assert status == 200, body
        return [key.text for key in ElementTree.fromstring(body).iterfind("*/{*}Key")]

    def cell_header(self):
        return b""

    def names(self):
        names = []
        while page := self.listing(f"marker={urllib.parse.quote(names[-1], '') if names else ''}"):
            names += page
        return names

    def own_client(self, data):
        self.set("baseline", data)
        # In the command, because a shared server's host is not the one that runs it.
        alias = f"MC_HOST_own=http://{self.key_id}:{self.secret}@{self.authority}"
        mc = ["env", alias, "MC_UPDATE=off", "mc", "--config-dir", self.folder / "mc"]
        return [*mc, "cat", f"own/{self.bucket}/baseline"]

    def target_of(self, name):
        return f"/{self.bucket}/{urllib.parse.quote(name)}"

    def uploads(self):
        """The multipart uploads that were neither completed nor aborted."""
        return self.listing("uploads=")

    def get(self, name):
        status, _, body = self.request("GET", self.target_of(name))
        assert status in (200, 404), body
        return body if status == 200 else None

    def set(self, name, data):
        status, _, body = self.request("PUT", self.target_of(name), data)
        assert status == 200, body

    def delete(self, name):
        status, _, body = self.request("DELETE", self.target_of(name))
        assert status == 204, body


class Minio(S3Server):
    program = "minio"
    # More variables for the server.
    env = ()

    @classmethod
    def for_test(cls, request, host):
        return request.getfixturevalue("minio")

    def start(self):
        env = {
            "HOME": self.folder,
            "MINIO_ROOT_USER": self.key_id,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # Without this, MinIO refuses a data folder on the root disk.
            "MINIO_CI_CD": "on",
            **dict(self.env),
        }
        place = ["--address", self.authority, "--certs-dir", self.folder / "certs"]
        return self.launch("server", "--quiet", *place, self.folder / "data", env=env)

    def uploads(self):
        """Unless it is given an object's whole name, MinIO lists the uploads of every bucket."""
        names = (urllib.parse.quote(name, "") for name in sorted(set(super().uploads())))
        return [key for name in names for key in self.listing(f"prefix={name}&uploads=")]

    def delete_bucket(self):
        self.request("DELETE", f"/{self.bucket}", headers={"x-minio-force-delete": "true"})


CEPH_CONF = """\
[global]
fsid = {fsid}
mon_host = {monitor}
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
ms_bind_msgr1 = false
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_mon_client_mode = crc
keyring = /dev/null
run_dir = {folder}
crash_dir = {folder}
admin_socket =
log_file =
mon_cluster_log_file = /dev/null
mon_data = {folder}/mon
mon_data_avail_crit = 0
osd_data = {folder}/osd
osd_objectstore = memstore
memstore_device_bytes = 8G
osd_crush_chooseleaf_type = 0
osd_pool_default_size = 1
osd_pool_default_pg_num = 1
osd_pool_default_pgp_num = 1
paxos_propose_interval = 0.01
paxos_min_wait = 0.01
rgw_data = {folder}
rgw_frontends = beast endpoint={authority} tcp_nodelay=1
rgw_thread_pool_size = 32
rgw_relaxed_s3_bucket_names = true
rgw_gc_obj_min_wait = 0
rgw_gc_processor_period = 10
"""


class Ceph(S3Server):
    """radosgw, over one monitor and one OSD that keeps its objects in memory.

    Stopping, killing and freezing act on radosgw alone. There is no manager, and so no telemetry.
    """

    program = "radosgw"

    @classmethod
    def for_test(cls, request, host):
        return request.getfixturevalue("ceph")

    def start(self):
        conf = self.folder / "ceph.conf"
        self.host.env["CEPH_CONF"] = conf
        if not conf.exists():
            self.start_cluster(conf)
        return self.launch("-f")

    def start_cluster(self, conf):
        folder, run = self.folder, self.host.run
        fsid, osd = uuid.uuid4(), uuid.uuid4()
        monitor = f"[v2:127.0.0.1:{reserve_port(self.host)}]"
        conf.write_text(
            CEPH_CONF.format(fsid=fsid, monitor=monitor, folder=folder, authority=self.authority)
        )

        def start_daemon(program, name, *arguments):
            run(program, "-i", name, "--mkfs", *arguments)
            with (folder / f"{program}.log").open("w") as log:
                self.host.spawn(program, "-i", name, "-f", stdout=log, stderr=log)

        run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", monitor, folder / "monmap")
        start_daemon("ceph-mon", "a", "--monmap", folder / "monmap")
        run("ceph", "osd", "new", osd)
        (folder / "osd").mkdir()
        start_daemon("ceph-osd", "0", "--osd-uuid", osd)
        keys = ["--access-key", self.key_id, "--secret-key", self.secret]
        run("radosgw-admin", "user", "create", "--uid=tester", "--display-name=tester", *keys)

    def delete_bucket(self):
        for name in self.names():
            self.delete(name)
        self.request("DELETE", f"/{self.bucket}")


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: dict  # with lower-case names
    body: bytes
    client_port: int = 0


def s3_error(status, code, **headers):
    return (
        status,
        headers,
        f"<Error><Code>{code}</Code><Message>As told.</Message></Error>".encode(),
    )


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, body, self.client_address[1])
        response = self.server.proxy.serve(request)
        if response is None:
            self.close_connection = True
            return
        status, headers, body = response
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        if len(body) < int(headers.get("Content-Length", 0)) and self.server.proxy.stalls_short:
            self.rfile.read()
        self.close_connection = int(headers.get("Content-Length", 0)) > len(body)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def do_CONNECT(self):
        self.send_response_only(200)
        self.end_headers()
        with self.server.proxy.tunnel.wrap_socket(self.connection, server_side=True) as inner:
            Relay(inner, self.client_address, self.server)
        self.close_connection = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class Proxy:
    """An HTTP proxy in front of an object store, which runs until its host closes. A test may set:

    ignore_conditions   to strip If-Match and If-None-Match from writes
    refuse_conditions   to answer 501 to writes that have them
    unavailable         to answer 503 to that many requests
    delay               to hold each request for that many seconds
    stalls_short        to fall silent, and not hang up, after a body below its Content-Length
    tunnel              an SSLContext, with which it is itself the server of any CONNECT
    intercept           a function from a Request to (status, headers, body), or to None for a
                        connection that is cut. It may call forward().

    `requests` lists every request so far, without its body. If `backend` is None, the proxy is a
    mock server, and `intercept` must answer every request. The first two options are only for S3.
    """

    def __init__(self, host, backend):
        self.backend, self.requests, self.lock = backend, [], threading.Lock()
        self.ignore_conditions = self.refuse_conditions = self.stalls_short = False
        self.unavailable = self.delay = 0
        self.tunnel = None
        self.intercept, self.closed = self.forward, threading.Event()
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay)
        self.server.socket.listen(1024)
        self.server.proxy = self
        self.port = self.server.server_port
        endpoint = f"http://127.0.0.1:{self.port}"
        self.settings = (
            backend.settings_for(endpoint)
            if backend
            else ["fleet.url=s3://bucket", f"fleet.endpoint={endpoint}"]
        )
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        at_close(host, self.close)

    def stall(self, _request=None):
        """For `intercept`: gives no answer, and keeps the connection open."""
        self.closed.wait()

    def close(self):
        self.closed.set()
        self.server.shutdown()
        self.server.server_close()

    def serve(self, request):
        with self.lock:
            self.requests.append(dataclasses.replace(request, body=b""))
            unavailable, self.unavailable = self.unavailable, max(self.unavailable - 1, 0)
        time.sleep(self.delay)
        if unavailable:
            return s3_error(503, "SlowDown")
        if request.method == "PUT" and {"if-match", "if-none-match"} & request.headers.keys():
            if self.refuse_conditions:
                return s3_error(501, "NotImplemented")
            if self.ignore_conditions:
                return self.backend.request(request.method, request.target, request.body)
        return self.intercept(request)

    def forward(self, request):
        """Keeps the client's signature, so that the server checks it."""
        return self.backend.send(request.method, request.target, request.body, request.headers)


def shared(server_class, tmp_path_factory):
    host = Host(None, tmp_path_factory.mktemp(server_class.program), {"PATH": os.environ["PATH"]})
    try:
        yield server_class(host).start()
    finally:
        host.close()
        shutil.rmtree(host.folder)


def emptied(server, host):
    """A test may stop, kill or freeze a shared server, but not reconfigure it."""
    remove_cloud_settings(host)
    server.switch_to_new_bucket()
    return server


@pytest.fixture(scope="session")
def shared_minio(tmp_path_factory):
    yield from shared(Minio, tmp_path_factory)


@pytest.fixture(scope="session")
def shared_ceph(tmp_path_factory):
    yield from shared(Ceph, tmp_path_factory)


@pytest.fixture
def minio(host, shared_minio):
    return emptied(shared_minio, host)


@pytest.fixture
def ceph(host, shared_ceph):
    return emptied(shared_ceph, host)
