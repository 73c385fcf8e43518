"""The recipe for an upsert, against Kinto, whose collections have no unique index."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import JOBS, PASSWORD, enrich, free_port, serving

LOGIN = f"importer:{PASSWORD}"


@pytest.fixture
def contacts(tmp_path: Path) -> Iterator[str]:
    """The URL of an empty collection's records."""
    port = free_port()
    (tmp_path / "kinto.ini").write_text(f"""
[app:main]
use = egg:kinto
multiauth.policies = basicauth
kinto.userid_hmac_secret = of-the-test
kinto.storage_backend = kinto.core.storage.memory
kinto.cache_backend = kinto.core.cache.memory
kinto.permission_backend = kinto.core.permission.memory

[server:main]
use = egg:waitress#main
listen = 127.0.0.1:{port}
""")
    with serving([sys.executable, "-m", "pyramid.scripts.pserve", "kinto.ini"], port, tmp_path):
        bucket = f"http://127.0.0.1:{port}/v1/buckets/crm"
        for url in [bucket, f"{bucket}/collections/contacts"]:
            enrich("-n", "-X", "PUT", url, "--user", LOGIN).answers()
        yield f"{bucket}/collections/contacts/records"


def test_an_address_that_comes_twice_makes_one_contact(contacts: str, tmp_path: Path) -> None:
    job = ["--config", str(JOBS / "upsert.yaml"), "--arg", "contacts", contacts]
    for last_name in ["Second", "Zoë"]:
        rows = [
            f"c{number:02}+x@example.com,{name} {number}\n" for number in range(20) for name in ["First", last_name]
        ]
        (tmp_path / "contacts.csv").write_text("email,name\n" + "".join(rows), encoding="utf-8")
        run = enrich(*job, tmp_path / "contacts.csv", env={"KINTO_LOGIN": LOGIN})
        assert (run.code, run.stderr) == (0, "")

        listed = enrich(
            "-n", f"{contacts}?_sort=email", "--user", LOGIN, "--split", ".data", "--select", "[.email, .name]"
        )
        assert listed.answers() == [[f"c{number:02}+x@example.com", f"{last_name} {number}"] for number in range(20)]
