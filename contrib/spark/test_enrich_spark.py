"""Runs enrich_spark.py on real executor processes, against a service on loopback. Started by `contrib/spark/test`."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

import enrich_spark
from enrich_spark import Key, Rate, Refusal

SCRIPT = Path(enrich_spark.__file__)
BINARY = Path(os.environ["ENRICH_BINARY"]).resolve()
SECRET = "s3cr3t-5f0c1d9e"
CLUSTER = ["--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"]
ONE_PROCESS = ["--master", "local[2]", "--conf", "spark.ui.enabled=false"]


class Service(ThreadingHTTPServer):
    """Echoes the key. Keys that start with `bad` get a 400; those that start with `denied`, a 401."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin + "/${.ip}"
        self.asked, self.times, self.credentials = [], [], set()
        self.open = threading.Event()
        self.open.set()
        self.hold_after = None

    def handle_error(self, request, client_address):
        """A killed client is expected."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        service, key = self.server, unquote(self.path.split("/")[1])
        service.asked.append(key)
        service.times.append(time.monotonic())
        service.credentials.add(self.headers["key"])
        if service.hold_after is not None and len(service.asked) > service.hold_after:
            service.open.wait()
        status = 400 if key.startswith("bad") else 401 if key.startswith("denied") else 200
        # Errors echo the credential, as careless services do.
        body = json.dumps({"of": key} if status == 200 else {"key": self.headers["key"]}).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()


class Job:
    """One spark-submit, in a session of its own so that all its processes can be found."""

    def __init__(self, folder, command):
        self.folder, self.log = folder, folder / "driver.log"
        env = {
            **os.environ,
            "GREYNOISE_KEY": SECRET,
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_LOCAL_DIRS": str(folder / "spark"),
            "no_proxy": "127.0.0.1",
        }
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
            )

    def processes(self):
        """Each one's id, parent and command line."""
        listing = subprocess.run(
            ["ps", "-ww", "-o", "pid=,ppid=,args=", "-s", str(self.process.pid)], capture_output=True, text=True
        )
        rows = (line.split(None, 2) for line in listing.stdout.splitlines())
        return {int(pid): (int(parent), command) for pid, parent, command in rows}

    def running_enrich(self):
        return [pid for pid, (_, command) in self.processes().items() if "--lookups-only --failed" in command]

    def executor_of(self, pid):
        processes = self.processes()
        while "CoarseGrainedExecutorBackend" not in processes[pid][1]:
            pid = processes[pid][0]
        return pid

    def wait_until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.said()
            time.sleep(0.1)

    def ends_with(self, code):
        assert self.process.wait(timeout=600) == code, self.said()
        return self

    def said(self):
        return self.log.read_text(errors="replace")

    def lines(self, outcome, output="out"):
        folder = self.folder / output / outcome
        assert folder.is_dir()
        return sorted(line for part in folder.glob("part-*") for line in part.read_bytes().split(b"\n")[:-1])

    def logs(self):
        """The driver's and the executors'."""
        application = re.findall(r"app-\d{14}-\d{4}", self.said())[0]
        executors = list(Path(sys.modules["pyspark"].__file__).parent.glob(f"work/{application}/*/std*"))
        assert len(executors) >= 4
        return [path.read_text(errors="replace") for path in (self.log, *executors)]


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(command):
        jobs.append(Job(tmp_path, command))
        return jobs[-1]

    yield start
    for job in jobs:
        for pid in job.processes():
            subprocess.run(["kill", "-KILL", str(pid)], capture_output=True)


@pytest.fixture
def submit(tmp_path, start):
    def submit(spark_options, lines, options, arguments):
        (tmp_path / "in").write_bytes(b"".join(line + b"\n" for line in lines))
        files = ["--binary", BINARY, "--input", "in", "--output", "out"]
        return start(["spark-submit", *spark_options, SCRIPT, *files, *options, "--", *arguments])

    return submit


def record(seq, key):
    return b'{"seq":%d,"ip":"%s"}' % (seq, key.encode())


def enriched(line, key):
    return line[:-1] + b',"geo":{"of":"%s"}}' % key.encode()


def test_each_key_is_asked_once_within_the_rate_and_every_record_lands(service, submit):
    good = [(record(seq, f"k{seq % 200}"), f"k{seq % 200}") for seq in range(4000)]
    good += [(b'{ "ip" : "k1", "raw":"\xff\xfe", "n":1.10,\r"big":12345678901234567890123}', "k1")]
    good += [(b'{"ip":7}', "7"), (b'{"ip":"7"}', "7")]
    bad = [b"{", b"[", b"not JSON", b'{"ip":"cut', *(record(seq, f"bad{seq % 5}") for seq in range(50))]
    keyless = [b'{"seq":-1}']
    lines = [*bad, b"", *keyless, *(line for line, _ in good)]
    options = ["--partition-by", "ip", "--partitions", "2", "--rate", "20/s"]
    arguments = [service.url, "--set-key", "geo", "-A", "two words 'quoted'"]
    job = submit(CLUSTER, lines, options, arguments).ends_with(1)

    assert job.lines("enriched") == sorted(keyless + [enriched(line, key) for line, key in good])
    assert job.lines("failed") == sorted(bad)
    assert Counter(service.asked) == Counter({key for _, key in good} | {f"bad{n}" for n in range(5)})
    # 206 requests at 20 a second need ten whole windows; two processes at the full rate would need five.
    assert service.times[-1] - service.times[0] > 9
    assert "4058 records, 4003 enriched, 1 skipped, 54 failed, 206 requests" in job.said()
    assert (job.folder / "out" / "_SUCCESS").exists()


def test_a_killed_executor_loses_nothing_and_secrets_stay_hidden(service, submit):
    records = [(record(seq, f"k{seq % 1000}"), f"k{seq % 1000}") for seq in range(5000)]
    refused = [record(-1, "bad")]
    service.open.clear()
    service.hold_after = 200
    arguments = [service.url, "-s", "geo", "-H", "key: ${SECRETS_ENV:GREYNOISE_KEY}", "--read-timeout", "5m"]
    job = submit(CLUSTER, [line for line, _ in records] + refused, ["--partition-by", "ip"], arguments)

    job.wait_until(lambda: len(service.asked) > 200 and len(job.running_enrich()) == 2)
    victim, survivor = job.running_enrich()
    assert job.executor_of(victim) != job.executor_of(survivor)
    assert not any(SECRET in command for _, command in job.processes().values())
    os.kill(job.executor_of(victim), signal.SIGKILL)
    # Left running, it would spend the rate that its successor is given.
    job.wait_until(lambda: victim not in job.running_enrich())
    service.open.set()
    job.ends_with(1)

    assert job.lines("enriched") == sorted(enriched(line, key) for line, key in records)
    assert job.lines("failed") == refused
    assert max(Counter(service.asked).values()) == 2
    assert service.credentials == {SECRET}
    logs = job.logs()
    assert any("400" in log and "enrich:" in log for log in logs)
    assert not any(SECRET in log for log in logs)


def test_the_example_in_the_docs(service, start, tmp_path):
    page = (SCRIPT.parents[2] / "docs" / "scaling.md").read_text()
    [example] = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    example = example.replace("https://api.greynoise.io/v3/community", service.origin)
    example = example.replace("spark-submit", "spark-submit --master 'local[2]' --conf spark.ui.enabled=false")
    (tmp_path / "contrib").symlink_to(SCRIPT.parents[1])
    (tmp_path / "target" / "release").mkdir(parents=True)
    (tmp_path / "target" / "release" / "enrich").symlink_to(BINARY)
    (tmp_path / "logs").mkdir()
    for day in ("1", "2"):
        (tmp_path / "logs" / f"{day}.log.gz").write_bytes(gzip.compress(b"192.0.2.1 GET /\r\n192.0.2.2 GET /\r\n"))
    job = start(["bash", "-ec", example]).ends_with(0)

    line = b'{"data":"192.0.2.%d GET /","ip":"192.0.2.%d","noise":{"of":"192.0.2.%d"}}'
    assert job.lines("enriched", "result") == [line % (n, n, n) for n in (1, 1, 2, 2)]
    assert job.lines("failed", "result") == []
    assert sorted(service.asked) == ["192.0.2.1", "192.0.2.2"]


def test_a_job_file_cannot_set_what_the_command_line_cannot():
    for text in ["url: u\noutput: out\n", "input: a\nsteps: []\n", '{"url": "u", "max_requests": 5}']:
        with pytest.raises(Refusal, match="cannot be at the top"):
            enrich_spark.check_job_file("job", text)
    enrich_spark.check_job_file("job", "url: u\nquery:\n  limit: 5\n")


def test_a_shipped_config_gets_its_secrets_and_a_stop_fails_the_job(service, submit, tmp_path):
    options = {"url": service.url, "headers": [{"key": "key", "value": "${SECRETS_ENV:GREYNOISE_KEY}"}]}
    (tmp_path / "steps.json").write_text(json.dumps({"type": "http", "settings": {"set_key": "a", "options": options}}))
    lines = [record(seq, f"denied{seq}") for seq in range(200)]
    spark = ["--master", "local[1,4]", "--conf", "spark.ui.enabled=false", "--files", "steps.json"]
    job = submit(spark, lines, ["--partition-by", "ip"], ["--config", "steps.json", "-j", "1"])
    job.ends_with(3)

    assert "enrich stopped with exit 3" in job.said()
    assert service.credentials == {SECRET}
    assert SECRET not in job.said()
    assert not (tmp_path / "out" / "enriched").exists()
    # Spark would give the task four tries.
    assert len(service.asked) == 20


def test_subfolders_are_read_and_a_file_that_spark_would_skip_is_refused(service, start, tmp_path):
    for seq, name in enumerate(["a.jsonl", "day=1/b.jsonl", "deep/er/c.jsonl", "deep/_c.jsonl"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(record(seq, "k") + b"\n")
    (tmp_path / "in" / "_SUCCESS").touch()
    options = ["--binary", BINARY, "--input", "in", "--output", "out", "--partition-by", "ip"]
    command = ["spark-submit", *ONE_PROCESS, SCRIPT, *options, "--", service.url, "-s", "geo"]

    assert "deep/_c.jsonl" in start(command).ends_with(2).said()
    (tmp_path / "in" / "deep" / "_c.jsonl").unlink()
    assert len(start(command).ends_with(0).lines("enriched")) == 3


@pytest.mark.parametrize(
    ("field", "arguments", "complaint"),
    [("ip", ["-X", "POST"], "side effects"), ("pi", [], "no line of in has pi")],
)
def test_a_wrong_job_sends_nothing(service, submit, field, arguments, complaint):
    job = submit(ONE_PROCESS, [record(1, "k")], ["--partition-by", field], [service.url, "-s", "geo", *arguments])
    assert complaint in job.ends_with(2).said()
    assert service.asked == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["--rate", "5/s"],
        ["--failed=x"],
        ["-ox"],
        ["--resume"],
        ["--bearer", "abc"],
        ["-uname:abc"],
        ["-H", "X-Api-Key: abc"],
        ["--header=Authorization: Bearer abc"],
        ["--query", "access_token=abc"],
        ["https://example.com/?token=abc&ip=${.ip}"],
        ["https://name:abc@example.com/${.ip}"],
    ],
)
def test_arguments_that_are_refused(arguments):
    with pytest.raises(Refusal) as refusal:
        enrich_spark.check_arguments(arguments)
    assert "abc" not in str(refusal.value)


def test_placeholders_and_ordinary_arguments_are_not_refused():
    url = "https://name:${SECRETS_ENV:A}@example.com:8443/?keyword=x&key=${.k}&token=${SECRETS_ENV:B}"
    header = "Authorization: Bearer ${SECRETS_FILE:token}"
    enrich_spark.check_arguments([url, "--key=ip", "--set-key", "geo", "-H", header, "-u", "me:${SECRETS_ENV:C}"])


def test_shares_never_add_up_to_more_than_the_rate():
    assert enrich_spark.divide([Rate(10, "s"), Rate(1000, "h")], 4, 8) == (4, ["--rate=2/s", "--rate=250/h"])
    assert enrich_spark.divide([Rate(3, "s")], None, 8) == (3, ["--rate=1/s"])
    assert enrich_spark.divide([enrich_spark.rate("100/10s")], 4, 8) == (4, ["--rate=25/10s"])
    assert enrich_spark.divide([], None, 8) == (8, [])
    with pytest.raises(Refusal, match="at most 3"):
        enrich_spark.divide([Rate(3, "s")], 4, 8)


@pytest.mark.parametrize(
    ("path", "line", "key"),
    [
        ("a.b.1", b'{"a":{"b":["x","y"]}}', "y"),
        (".a.b[1]", b'{"a":{"b":["x","y"]}}\r', "y"),
        ("$.a", b'{"a":1.10}', "1.10"),
        ("id.orig_h", b'{"id.orig_h":"x"}', "x"),
        ("id.orig_h", b'{"id.orig_h":"x","id":{"orig_h":"y"}}', "y"),
        ("a", b'{"a":null}', None),
        ("a", b"[" * 100_000, None),
    ],
    ids=range(7),
)
def test_keys_are_found_as_enrich_finds_them(path, line, key):
    assert Key(path, None).of(line) == key
