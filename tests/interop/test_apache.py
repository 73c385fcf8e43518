"""Basic and Digest against Apache."""

import contextlib
import hashlib
import subprocess
from urllib.parse import quote

import pytest
from harness import PASSWORD, WRONG_PASSWORD, enrich, free_port, logged, serving

MODULES = "mpm_event authn_core authn_file authz_core authz_user auth_basic auth_digest"


@contextlib.contextmanager
def apache(directory, digest_options=""):
    port = free_port()
    subprocess.run(["htpasswd", "-cb", directory / "basic.users", "ann", PASSWORD], check=True, capture_output=True)
    digest = hashlib.md5(f"ann:staff:{PASSWORD}".encode()).hexdigest()
    (directory / "digest.users").write_text(f"ann:staff:{digest}\n")
    for name in ["basic", "digest"]:
        (directory / name).write_text('{"in":true}')
    modules = "\n".join(f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so" for name in MODULES.split())
    (directory / "apache.conf").write_text(f"""
        {modules}
        ServerName 127.0.0.1
        Listen 127.0.0.1:{port}
        User nobody
        Group nogroup
        PidFile apache.pid
        DefaultRuntimeDir {directory}
        DocumentRoot {directory}
        ErrorLog error.log
        CustomLog access.log "%>s %U"
        <Location /basic>
            AuthType Basic
            AuthName staff
            AuthUserFile basic.users
            Require valid-user
        </Location>
        <Location /digest>
            AuthType Digest
            AuthName staff
            AuthUserFile digest.users
            Require valid-user
            {digest_options}
        </Location>
    """)
    with serving(["apache2", "-d", directory, "-f", "apache.conf", "-DFOREGROUND"], port, directory):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def origin(directory):
    with apache(directory) as origin:
        yield origin


def test_basic_from_the_flag_the_url_and_netrc(origin, directory):
    (directory / ".netrc").write_text(f"machine 127.0.0.1 login ann password {PASSWORD}\n", encoding="utf-8")
    in_url = origin.replace("//", f"//ann:{quote(PASSWORD, safe='')}@")
    for args in [[f"{origin}/basic", "-u", f"ann:{PASSWORD}"], [f"{in_url}/basic"], [f"{origin}/basic", "--netrc"]]:
        assert enrich(*args, env={"HOME": str(directory)}).answers() == [{"in": True}]
    assert logged(directory / "access.log", "200", 3) == ["200 /basic"] * 3


def test_a_thousand_digest_lookups_take_at_most_1100_exchanges(origin, directory):
    run = enrich(origin + "/digest?n=${data}", "-u", f"ann:{PASSWORD}", "--auth", "digest", records=1000)
    assert run.answers() == [{"in": True}] * 1000
    exchanges = len(logged(directory / "access.log", "200", 1000))
    print(f"Digest: {exchanges} exchanges")
    assert exchanges <= 1100


def test_a_stale_nonce_is_renewed(directory):
    with apache(directory, "AuthDigestNonceLifetime 1") as origin:
        args = ["-u", f"ann:{PASSWORD}", "--auth", "digest", "-j", "1", "--rate", "2/s"]
        assert enrich(origin + "/digest?n=${data}", *args, records=6).answers() == [{"in": True}] * 6
        assert logged(directory / "access.log", "200", 6).count("401 /digest") >= 2


@pytest.mark.parametrize("scheme", ["basic", "digest"])
def test_a_wrong_password_is_tried_once(origin, directory, scheme):
    enrich(f"{origin}/{scheme}", "-u", f"ann:{WRONG_PASSWORD}", "--auth", scheme).assert_failed("401", "password", "-u")
    assert (directory / "error.log").read_text().lower().count("password mismatch") == 1


def test_the_wrong_scheme_names_the_right_one(origin):
    enrich(f"{origin}/digest", "-u", f"ann:{WRONG_PASSWORD}").assert_failed("--auth digest")
