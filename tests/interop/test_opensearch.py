"""The recipe for a bulk index, against OpenSearch. OPENSEARCH_PREFIX names the conda environment that holds it."""

import json
import os
import shutil
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import DEADLINE, JOBS, enrich, free_port, serving

pytestmark = pytest.mark.skipif("OPENSEARCH_PREFIX" not in os.environ, reason="OpenSearch is not installed")


@pytest.fixture
def opensearch(directory: Path) -> Iterator[int]:
    """The port of a node whose queue for writes is so short that it rejects a part of each bulk request."""
    # OpenSearch writes to its own folder and refuses to run as root, so it runs from a copy that its user owns.
    home, prefix = directory / "opensearch", directory / "conda"
    shutil.copytree(os.environ["OPENSEARCH_PREFIX"], prefix, symlinks=True)
    (prefix / "libexec/opensearch").rename(home)
    (home / "plugins").mkdir(exist_ok=True)
    command: list[str | Path] = []
    if os.geteuid() == 0:
        for path in [home, *home.rglob("*")]:
            shutil.chown(path, "nobody")
        command += ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    command += ["env", f"OPENSEARCH_JAVA_HOME={prefix}/lib/jvm", "OPENSEARCH_JAVA_OPTS=-Xms512m -Xmx512m"]
    port = free_port()
    settings = [
        "discovery.type=single-node",
        "network.host=127.0.0.1",
        f"http.port={port}",
        "transport.port=0",
        "cluster.routing.allocation.disk.threshold_enabled=false",
        "thread_pool.write.size=1",
        "thread_pool.write.queue_size=2",
    ]
    with serving([*command, home / "bin/opensearch", *(f"-E{setting}" for setting in settings)], port, directory):
        yield port


def call(port: int, method: str, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=DEADLINE) as response:
        return json.load(response)


def test_a_bulk_index_holds_each_document_once_and_without_its_error(opensearch: int, tmp_path: Path) -> None:
    mappings = {"properties": {"price": {"type": "integer"}}}
    call(opensearch, "PUT", "/products", {"settings": {"number_of_shards": 6}, "mappings": mappings})
    products = [{"sku": f"p{number:04}", "price": "n/a" if number % 100 == 7 else number} for number in range(1200)]
    (tmp_path / "products.jsonl").write_text("".join(json.dumps(product) + "\n" for product in products))
    job = ["--config", str(JOBS / "bulk-index.yaml"), "--arg", "index", f"http://127.0.0.1:{opensearch}/products"]
    rejected = tmp_path / "rejected.jsonl"

    first = enrich(*job, tmp_path / "products.jsonl", "--failed", rejected)
    first.assert_failed("12 failed", "mapper_parsing_exception")
    [pool] = call(opensearch, "GET", "/_cat/thread_pool/write?format=json")
    assert int(pool["rejected"]) > 0
    assert rejected.read_text().count('"error":') == 12

    rejected.write_text(rejected.read_text().replace('"n/a"', "0"))
    assert len(enrich(*job, rejected, "--failed", tmp_path / "still-rejected.jsonl").answers()) == 12

    call(opensearch, "POST", "/products/_refresh")
    hits = call(opensearch, "GET", "/products/_search?size=2000&version=true&sort=sku.keyword")["hits"]["hits"]
    mended = [product | {"price": 0} if product["price"] == "n/a" else product for product in products]
    assert [hit["_source"] for hit in hits] == mended
    assert {hit["_version"] for hit in hits} == {1}
