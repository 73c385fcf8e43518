"""Runs jq 1.8 itself, which PyPI's package `jq` holds."""

import jq


def outputs(query: str, text: str) -> list[str]:
    """Each output for the JSON values in `text`, as jq writes it. Raises ValueError if the query fails."""
    return list(jq.compile(f"({query}) | tojson").input_text(text))
