"""The workloads by name. Each function's docstring describes it, in `--help` and in the docs."""

from collections.abc import Callable

from measure import Bench
from results import Result

from . import cluster, features, flows, instructions, long_jobs, lookups, metered, shapes, soak

WORKLOADS: dict[str, Callable[[Bench], Result]] = {
    "unique": lookups.unique,
    "repeats": lookups.repeats,
    "instructions": instructions.instructions,
    "shapes": shapes.shapes,
    "features": features.features,
    "export": shapes.export,
    "estimate": lookups.estimate,
    "latency": lookups.latency,
    "real-log": lookups.real_log,
    "https": lookups.https,
    "many-jobs": lookups.many_jobs,
    "stragglers": lookups.stragglers,
    "one-record": lookups.one_record,
    "tenfold": lookups.tenfold,
    "limit-no-hint": metered.no_hint,
    "limit-503": metered.answering_503,
    "limit-400": metered.answering_400,
    "limit-tokens": metered.limit_on_tokens,
    "limit-conn": metered.few_connections,
    "limit-rate": metered.with_rate,
    "limit-quota": metered.with_quota_headers,
    "auto-jobs": metered.auto_jobs,
    "batch": metered.batch,
    "cache": long_jobs.cache,
    "cache-million": long_jobs.cache_of_a_million,
    "once-million": long_jobs.once_of_a_million,
    "resume": long_jobs.resume,
    "save": flows.save,
    "jq-memory": flows.jq_memory,
    "two-steps": flows.two_steps,
    "spark": cluster.spark,
    "soak": soak.soak,
}
ONLY_BY_NAME = {"soak"}
