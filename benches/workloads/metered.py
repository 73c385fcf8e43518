"""Services with a limit: how much of it is used, how often it is hit, and how few requests will do."""

import time

import inputs
from measure import Bench, Command
from results import COUNT, PERCENT, TIMES, Figure, Result
from servers import (
    DELAY,
    LIMIT_BURST,
    LIMIT_CONNECTIONS,
    LIMIT_RATE,
    QUOTA,
    QUOTA_WINDOW,
    TOKENS_A_MINUTE,
    TOKENS_A_REQUEST,
    WORKERS,
    TokenMetered,
    metered,
    worker_pool,
)


def share_of_rate(least_seconds: float, seconds: float, bound: float) -> Figure:
    return Figure("share of the allowed rate", least_seconds / seconds, PERCENT, "at least", bound)


def against_limit_req(bench: Bench, path: str, keys: int, bound: float, *options: str) -> tuple[Figure, int]:
    """The share of the allowed rate, and the number of requests refused."""
    source = inputs.keys(keys)
    time.sleep(LIMIT_BURST / LIMIT_RATE)  # until the limiter has forgotten an earlier workload
    with bench.nginx.traffic() as traffic:
        cost = bench.lookup(f"{bench.nginx.origin}/{path}/", source, *options).check(source.expected)
    return share_of_rate((keys - 1 - LIMIT_BURST) / LIMIT_RATE, cost.seconds, bound), traffic.requests - keys


def no_hint(bench: Bench) -> Result:
    """4,000 keys against nginx's `limit_req` (200 a second, burst 20, a bare 429), with no option"""
    keys = 4_000
    share, refused = against_limit_req(bench, "limited", keys, 0.85)
    return Result([share, Figure("requests refused", refused / (keys + refused), PERCENT, "under", 0.05)])


def answering_503(bench: Bench) -> Result:
    """the same, with nginx's own status for it, 503"""
    keys = 4_000
    share, refused = against_limit_req(bench, "limited-503", keys, 0.85)
    return Result([share, Figure("requests refused", refused / (keys + refused), PERCENT, "under", 0.1)])


def answering_400(bench: Bench) -> Result:
    """the same, with AWS's 400 and its `ThrottlingException`"""
    keys = 4_000
    share, refused = against_limit_req(bench, "limited-400", keys, 0.9)
    return Result([share, Figure("requests refused", refused / (keys + refused), PERCENT, "under", 0.1)])


def limit_on_tokens(bench: Bench) -> Result:
    """620 keys at 500 tokens each against 200,000 tokens a minute, told in OpenAI's headers, with no option"""
    source = inputs.keys(620)
    with metered(TokenMetered) as server:
        cost = bench.lookup(f"{server.origin}/", source).check(source.expected)
    # The first minute's tokens can be spent at once.
    least_seconds = 60 * (source.records * TOKENS_A_REQUEST / TOKENS_A_MINUTE - 1)
    refused = Figure("requests refused", server.refused / server.requests, PERCENT, "under", 0.1)
    return Result([share_of_rate(least_seconds, cost.seconds, 0.9), refused])


def few_connections(bench: Bench) -> Result:
    """2,000 keys at 50 ms against nginx's `limit_conn 4` (503), with no option"""
    source = inputs.keys(2_000)
    with bench.nginx.traffic() as traffic:
        cost = bench.lookup(f"{bench.nginx.origin}/few-at-once/", source).check(source.expected)
    share = share_of_rate(source.records * DELAY / LIMIT_CONNECTIONS, cost.seconds, 0.85)
    return Result([share, Figure("requests refused", 1 - source.records / traffic.requests, PERCENT, "under", 0.1)])


def auto_jobs(bench: Bench) -> Result:
    """50,000 keys at 50 ms with `-j auto`; the default is timed on 2,000"""
    source, few, base = inputs.keys(50_000), inputs.keys(2_000), f"{bench.nginx.origin}/slow/"
    default = few.records / bench.lookup(base, few).check(few.expected).seconds
    auto = source.records / bench.lookup(base, source, "-j", "auto").check(source.expected).seconds
    with worker_pool() as origin:
        pooled = bench.lookup(f"{origin}/", source, "-j", "auto").check(source.expected).seconds
    ideal = source.records * DELAY / WORKERS
    return Result(
        [
            Figure("speed against the default", auto / default, TIMES, "at least", 20),
            Figure(f"with {WORKERS} workers: time against the ideal", pooled / ideal, TIMES, "at most", 1.2),
        ]
    )


def with_rate(bench: Bench) -> Result:
    """2,000 keys against the same limiter, with `--rate 200/s`"""
    share, refused = against_limit_req(bench, "limited", 2_000, 0.95, "--rate", f"{LIMIT_RATE}/s")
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
