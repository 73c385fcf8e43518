"""Proxies with a login: Squid for HTTP and CONNECT, and microsocks for SOCKS5."""

import subprocess
from urllib.parse import quote

import pytest
from harness import PASSWORD, WRONG_PASSWORD, enrich, free_port, logged, serving

LOGIN = f"ann:{quote(PASSWORD, safe='')}@"


@pytest.fixture
def squid(directory, nginx):
    port = free_port()
    subprocess.run(["htpasswd", "-cb", directory / "users", "ann", PASSWORD], check=True, capture_output=True)
    (directory / "squid.conf").write_text(f"""
        http_port 127.0.0.1:{port}
        visible_hostname localhost
        dns_nameservers 127.0.0.1
        udp_incoming_address 127.0.0.1
        pinger_enable off
        pid_filename none
        shutdown_lifetime 0 seconds
        cache deny all
        cache_mem 0
        cache_log {directory}/cache.log
        logformat brief %>Hs %rm %un
        access_log stdio:{directory}/access.log brief
        auth_param basic program /usr/lib/squid/basic_ncsa_auth {directory}/users
        acl known proxy_auth REQUIRED
        acl open port {nginx["plain"]} {nginx["server"]}
        http_access deny !open
        http_access allow known
        http_access deny all
    """)
    with serving(["squid", "-N", "-n", f"enrich{port}", "-f", directory / "squid.conf"], port, directory):
        yield f"127.0.0.1:{port}"


@pytest.fixture
def socks(directory):
    port = free_port()
    with serving(["microsocks", "-i", "127.0.0.1", "-p", str(port), "-u", "ann", "-P", PASSWORD], port, directory):
        yield f"127.0.0.1:{port}"


@pytest.fixture(params=["http", "https"])
def target(request, nginx, pki):
    """The URL, and the arguments that go with it."""
    port = nginx["plain" if request.param == "http" else "server"]
    return [f"{request.param}://127.0.0.1:{port}/${{data}}", "--cacert", pki / "ca.pem"]


def assert_arrived_without_the_login(run, records):
    assert run.answers() == [{"path": f"/{number}", "client": "", "proxy": ""} for number in range(records)]


def test_squid_forwards_http_and_tunnels_https(squid, target, directory):
    assert_arrived_without_the_login(enrich(*target, "--proxy", f"http://{LOGIN}{squid}", records=400), 400)
    line = "200 CONNECT ann" if target[0].startswith("https") else "200 GET ann"
    assert not [line for line in logged(directory / "access.log", line, 1) if line.startswith("407")]


def test_the_variable_of_the_scheme_names_the_proxy(squid, target, directory):
    variable = "HTTPS_PROXY" if target[0].startswith("https") else "http_proxy"
    assert_arrived_without_the_login(enrich(*target, env={variable: LOGIN + squid}), 1)
    logged(directory / "access.log", "ann", 1)


@pytest.mark.parametrize("login", [f"ann:{WRONG_PASSWORD}@", ""])
def test_squid_refuses_a_login_once(squid, target, directory, login):
    enrich(*target, "--proxy", f"http://{login}{squid}").assert_failed("407", "login", "--proxy")
    assert sum(line.startswith("407") for line in logged(directory / "access.log", "407", 1)) == 1


def test_squid_refuses_a_destination(squid, nginx):
    run = enrich(f"https://127.0.0.1:{nginx['mutual']}/", "--proxy", f"http://{LOGIN}{squid}")
    run.assert_failed("403", "does not allow")


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_socks5(socks, target, directory, scheme):
    url = target[0].replace("127.0.0.1", "localhost")
    assert_arrived_without_the_login(
        enrich(url, *target[1:], "--proxy", f"{scheme}://{LOGIN}{socks}", records=100), 100
    )
    logged(directory / "server.log", "connected to " + ("localhost" if scheme == "socks5h" else "127.0.0.1"), 1)


@pytest.mark.parametrize("login", [f"ann:{WRONG_PASSWORD}@", ""])
def test_socks5_refuses_a_login(socks, target, login):
    enrich(*target, "--proxy", f"socks5://{login}{socks}").assert_failed("login", "--proxy")
