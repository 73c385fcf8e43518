"""Digest, redirects, cookies, encodings and slow bodies against httpbin."""

import pytest
from harness import enrich

DIGEST = ["--auth", "digest", "-u", "ann:open-sesame"]


@pytest.mark.parametrize("qop", ["auth", "auth-int"])
@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_digest(httpbin, qop, algorithm):
    # httpbin cannot check a Digest answer for a URL with a query, so the same URL is asked again.
    run = enrich(f"{httpbin}/digest-auth/{qop}/ann/open-sesame/{algorithm}", *DIGEST, "--cache-ttl", "0", records=40)
    assert run.answers() == [{"authenticated": True, "user": "ann"}] * 40


def test_bearer(httpbin):
    assert enrich(f"{httpbin}/bearer", "--bearer", "a-token", "--select", "authenticated").answers() == [True]


def test_redirects_are_followed_up_to_the_limit(httpbin):
    assert enrich(f"{httpbin}/redirect/3", "--select", "url").answers() == [f"{httpbin}/get"]
    enrich(f"{httpbin}/redirect/3", "--max-redirects", "2").assert_failed("--max-redirects")


def test_a_307_keeps_the_body(httpbin):
    url = f"{httpbin}/redirect-to?url=/post&status_code=307"
    assert enrich(url, "--body", '{"n":"${data}"}', "--select", "json").answers() == [{"n": "0"}]


def test_each_record_has_its_own_cookies(httpbin):
    run = enrich(httpbin + "/cookies/set?c${data}=v", "-j", "1", "--select", "cookies", records=3)
    assert run.answers() == [{"c0": "v"}, {"c1": "v"}, {"c2": "v"}]


@pytest.mark.parametrize(("path", "field"), [("gzip", "gzipped"), ("brotli", "brotli"), ("deflate", "deflated")])
def test_a_compressed_body_is_decoded(httpbin, path, field):
    assert enrich(f"{httpbin}/{path}", "--select", field).answers() == [True]


def test_a_slow_body_outlasts_the_read_timeout_but_not_the_whole_timeout(httpbin):
    url = f"{httpbin}/drip?duration=3&numbytes=30&delay=0"
    run = enrich(url, "--read-timeout", "2s")
    assert (run.code, run.stdout) == (0, "*" * 30)
    enrich(url, "--timeout", "1s", "--retries", "0").assert_failed("--timeout")


def test_silence_meets_the_read_timeout(httpbin):
    enrich(f"{httpbin}/delay/5", "--read-timeout", "300ms", "--retries", "0").assert_failed("--read-timeout")
