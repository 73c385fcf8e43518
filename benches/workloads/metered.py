"""Services with a limit: how much of it is used, how often it is hit, and how few requests will do."""

import time

import inputs
from measure import Bench, Command
from results import COUNT, PERCENT, Figure, Result
from servers import LIMIT_BURST, LIMIT_RATE, QUOTA, QUOTA_WINDOW, metered


def share_of_rate(least_seconds: float, seconds: float, bound: float) -> Figure:
    return Figure("share of the allowed rate", least_seconds / seconds, PERCENT, "at least", bound)


def against_limit_req(bench: Bench, keys: int, bound: float, *options: str) -> tuple[Figure, int]:
    """The share of the allowed rate, and the number of requests refused."""
    source = inputs.keys(keys)
    time.sleep(LIMIT_BURST / LIMIT_RATE)  # until the limiter has forgotten an earlier workload
    with bench.nginx.traffic() as traffic:
        cost = bench.lookup(f"{bench.nginx.origin}/limited/", source, *options).check(source.expected)
    return share_of_rate((keys - 1 - LIMIT_BURST) / LIMIT_RATE, cost.seconds, bound), traffic.requests - keys


def no_hint(bench: Bench) -> Result:
    """4,000 keys against nginx's `limit_req` (200 a second, burst 20, a bare 429), with no option"""
    keys = 4_000
    share, refused = against_limit_req(bench, keys, 0.85)
    return Result([share, Figure("requests refused", refused / (keys + refused), PERCENT, "under", 0.05)])


def with_rate(bench: Bench) -> Result:
    """2,000 keys against the same limiter, with `--rate 200/s`"""
    share, refused = against_limit_req(bench, 2_000, 0.95, "--rate", f"{LIMIT_RATE}/s")
    return Result([share, Figure("requests refused", refused, COUNT, "exactly", 0)])


def with_quota_headers(bench: Bench) -> Result:
    """500 keys against a quota of 100 in each 4 s, told in `X-RateLimit-*` headers, with no option"""
    windows = 5
    source = inputs.keys(windows * QUOTA)
    with metered() as server:
        cost = bench.lookup(f"{server.origin}/", source).check(source.expected)
    # The last window's quota can be spent the moment that it opens.
    share = share_of_rate((windows - 1) * QUOTA_WINDOW, cost.seconds, 0.95)
    return Result([share, Figure("requests refused", server.refused, COUNT, "exactly", 0)])


def batch(bench: Bench) -> Result:
    """`repeats` against a bulk endpoint, with `--batch 100`"""
    source = inputs.repeats()
    options = ["-k", "ip", "-s", "geo", "--lookup", "--batch", "100", "--body", "${batch}", "--batch-match", "ip"]
    with metered() as server:
        Command([bench.binary, f"{server.origin}/batch", *options], source.path).check(source.expected)
    return Result([Figure("requests", server.requests, COUNT, "exactly", 10)])
