"""The servers that several test files share."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import free_port, serving  # noqa: E402


@pytest.fixture
def directory():
    """Open to all, because servers that root starts change their user."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """Certificates as the usual openssl commands make them."""
    directory = tmp_path_factory.mktemp("pki")
    script = """
        new() { openssl req -newkey rsa:2048 -nodes -keyout "$1.key" -subj "/CN=$2" "${@:3}"; }
        sign() { openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -out "$1.pem" "${@:2}"; }
        new ca Authority -x509 -out ca.pem
        new server server | sign server -extfile <(echo subjectAltName=IP:127.0.0.1,DNS:localhost)
        new common-name localhost | sign common-name -extfile <(echo basicConstraints=CA:FALSE)
        new version-1 localhost | sign version-1
        new self-signed localhost -x509 -out self-signed.pem
        new client ann | sign client
        openssl rsa -in client.key -traditional -out client-pkcs1.key
        openssl pkey -in client.key -aes256 -passout pass:phrase -out client-encrypted.key
    """
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture
def nginx(directory, pki):
    """The ports of nginx's servers by name. Each answers with its path and what it knows of the client."""

    def tls(name):
        return f"ssl; ssl_certificate {pki}/{name}.pem; ssl_certificate_key {pki}/{name}.key;"

    servers = {name: tls(name) for name in ["server", "common-name", "version-1", "self-signed"]} | {
        "plain": ";",
        "tls-1.2": f"{tls('server')} ssl_protocols TLSv1.2;",
        "mutual": f"{tls('server')} ssl_verify_client on; ssl_client_certificate {pki}/ca.pem;",
    }
    ports = {}
    for name in servers:
        while (port := free_port()) in ports.values():
            pass
        ports[name] = port
    answer = """return 200 '{"path":"$uri","client":"$ssl_client_s_dn","proxy":"$http_proxy_authorization"}';"""
    temporary = [
        f"{kind}_temp_path {directory}/{kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    ]
    blocks = [f"server {{ listen 127.0.0.1:{ports[name]} {rest} {answer} }}" for name, rest in servers.items()]
    (directory / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; events {{}}
        http {{
            access_log off; default_type application/json; keepalive_requests 20; ssl_protocols TLSv1.2 TLSv1.3;
            {" ".join(temporary + blocks)}
        }}
    """)
    with serving(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"], ports["mutual"], directory):
        yield ports


@pytest.fixture(scope="session")
def httpbin(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "flask", "--app", "httpbin:app", "run", "--host=127.0.0.1", f"--port={port}"]
    with serving(command, port, tmp_path_factory.mktemp("httpbin")):
        yield f"http://127.0.0.1:{port}"
