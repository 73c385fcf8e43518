"""TLS and client certificates against nginx."""

import pytest
from harness import enrich


def url(nginx, server, host="localhost"):
    return f"https://{host}:{nginx[server]}/${{data}}"


@pytest.mark.parametrize("server", ["server", "tls-1.2", "common-name"])
def test_a_private_authority(nginx, pki, server):
    answers = enrich(url(nginx, server), "--cacert", pki / "ca.pem", records=400).answers()
    assert [answer["path"] for answer in answers] == [f"/{number}" for number in range(400)]


def test_a_self_signed_certificate_is_its_own_authority(nginx, pki):
    assert enrich(url(nginx, "self-signed"), "--cacert", pki / "self-signed.pem").answers()[0]["path"] == "/0"


@pytest.mark.parametrize(("server", "authority"), [("self-signed", "self-signed"), ("common-name", "ca")])
def test_a_common_name_must_be_the_host(nginx, pki, server, authority):
    enrich(url(nginx, server, "127.0.0.1"), "--cacert", pki / f"{authority}.pem").assert_failed("not valid for")


@pytest.mark.parametrize("server", ["server", "self-signed"])
def test_an_untrusted_certificate_names_the_flag(nginx, server):
    enrich(url(nginx, server)).assert_failed("not trusted", "--cacert")


def test_a_server_certificate_of_version_1_is_explained(nginx, pki):
    enrich(url(nginx, "version-1"), "--cacert", pki / "ca.pem").assert_failed("version 1", "--insecure")


@pytest.mark.parametrize("server", ["self-signed", "version-1"])
def test_insecure_takes_any_certificate(nginx, server):
    assert enrich(url(nginx, server, "127.0.0.1"), "--insecure").answers()[0]["path"] == "/0"


@pytest.mark.parametrize("key", ["client.key", "client-pkcs1.key"])
def test_a_client_certificate(nginx, pki, key):
    run = enrich(
        url(nginx, "mutual"), "--cacert", pki / "ca.pem", "--cert", pki / "client.pem", "--cert-key", pki / key
    )
    assert run.answers()[0]["client"] == "CN=ann"


def test_a_missing_client_certificate_is_a_400(nginx, pki):
    enrich(url(nginx, "mutual"), "--cacert", pki / "ca.pem").assert_failed("400", "No required SSL certificate")


@pytest.mark.parametrize(("key", "cause"), [("server.key", "does not match"), ("client-encrypted.key", "is encrypted")])
def test_a_key_that_cannot_be_used_is_refused_at_start(nginx, pki, key, cause):
    run = enrich(url(nginx, "mutual"), "--cert", pki / "client.pem", "--cert-key", pki / key)
    assert run.code == 2
    assert "--cert-key" in run.stderr
    assert cause in run.stderr
