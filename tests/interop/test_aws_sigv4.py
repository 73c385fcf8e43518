"""`--aws-sigv4` against botocore's signer, and against moto with its signature checks on."""

import http.server
import json
import sys
import threading
import urllib.parse
import urllib.request

import boto3
import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from harness import enrich, free_port, serving

KEYS = Credentials("AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", "session/token+==")
ENV = {"AWS_ACCESS_KEY_ID": KEYS.access_key, "AWS_SECRET_ACCESS_KEY": KEYS.secret_key, "AWS_SESSION_TOKEN": KEYS.token}
PATHS = ["", "/", "/a/", "//a//b//", "/a b", "/a%20b", "/a+b", "/é/ሴ", "/%7e~-._", "/a%2fb", "/100%", "/:@!$&'()*,;="]
QUERIES = ["", "?", "?acl", "?b=2&a=1", "?a=2&a=10&a=", "?a-b=1&a=2&A=3", "?q=a+b%2Bc d", "?ሴ=é/:,*&&x==y=", "?%7e=%2f"]


class Echo(http.server.BaseHTTPRequestHandler):
    """Keeps each request as it arrived."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # `self.path` has lost any second slash at its start.
        self.server.requests.append((self.command, self.requestline.split()[1], self.headers, body))
        self.send_response(200)
        self.send_header("Content-Length", "1")
        self.end_headers()
        self.wfile.write(b"1")

    def do_PUT(self):
        self.do_GET()


@pytest.fixture(scope="module")
def echo():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def assert_signed_as_by_botocore(echo, service, target, *args):
    """Returns the names of the headers that were signed."""
    origin = f"http://127.0.0.1:{echo.server_port}"
    enrich(origin + target, "--aws-sigv4", f"aws:amz:eu-west-1:{service}", *args, env=ENV).answers()
    method, sent, headers, body = echo.requests.pop()
    path, _, query = sent.partition("?")
    # From the decoded pairs that were asked for, so that botocore does its own encoding.
    pairs = urllib.parse.parse_qsl(target.partition("?")[2], keep_blank_values=True)
    assert urllib.parse.parse_qsl(query, keep_blank_values=True) == pairs
    assert urllib.parse.unquote(path) == urllib.parse.unquote(target.partition("?")[0] or "/")
    request = AWSRequest(method, origin + path, data=body, params=pairs)
    for name, value in headers.items():
        if name.lower() not in ("authorization", "accept", "accept-encoding", "content-length"):
            request.headers[name] = value
    request.context["timestamp"] = headers["X-Amz-Date"]
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(KEYS, service, "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    names = signer.signed_headers(signer.headers_to_sign(request))
    assert headers["Authorization"] == (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, SignedHeaders={names}, Signature={signature}"
    )
    if "X-Amz-Content-Sha256" in headers and "UNSIGNED-PAYLOAD" not in str(args):
        assert headers["X-Amz-Content-Sha256"] == signer.payload(request)
    return names


@pytest.mark.parametrize("service", ["s3", "execute-api"])
@pytest.mark.parametrize("target", PATHS + [f"/p{query}" for query in QUERIES])
def test_paths_and_queries(echo, service, target):
    assert_signed_as_by_botocore(echo, service, target)


@pytest.mark.parametrize("service", ["s3", "execute-api"])
def test_headers_and_a_body(echo, service):
    headers = ["-H", "X-B: two   spaces", "-H", "X-A: 2", "-H", "X-A: 1", "-H", "Host: other.example"]
    names = assert_signed_as_by_botocore(echo, service, "/", "-X", "PUT", "--body", '{"é":${data}}', *headers)
    assert names.startswith("content-type;host;x-a;")
    assert names.endswith("x-amz-date;x-amz-security-token;x-b")


def test_an_unsigned_payload(echo):
    assert_signed_as_by_botocore(
        echo, "s3", "/", "-X", "PUT", "--body", "x", "-H", "X-Amz-Content-Sha256: UNSIGNED-PAYLOAD"
    )


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    """Its origin, a user's login, and the variables for a session. From then on it checks every signature."""
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, port, tmp_path_factory.mktemp("moto")):
        aws = boto3.Session("testing", "testing", region_name="us-east-1")
        iam, sts, s3 = (aws.client(name, endpoint_url=origin) for name in ["iam", "sts", "s3"])
        policy = json.dumps(
            {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
        )
        iam.create_user(UserName="ann")
        iam.put_user_policy(UserName="ann", PolicyName="all", PolicyDocument=policy)
        key = iam.create_access_key(UserName="ann")["AccessKey"]
        role = iam.create_role(RoleName="job", AssumeRolePolicyDocument=policy)["Role"]
        iam.put_role_policy(RoleName="job", PolicyName="all", PolicyDocument=policy)
        session = sts.assume_role(RoleArn=role["Arn"], RoleSessionName="job")["Credentials"]
        s3.create_bucket(Bucket="bucket")
        checks_on = urllib.request.Request(f"{origin}/moto-api/reset-auth", b"0", {"Content-Type": "text/plain"})
        urllib.request.urlopen(checks_on).close()
        variables = dict(
            zip(ENV, (session[name] for name in ["AccessKeyId", "SecretAccessKey", "SessionToken"]), strict=True)
        )
        yield origin, f"{key['AccessKeyId']}:{key['SecretAccessKey']}", variables


@pytest.mark.parametrize("key", ["plain", "a b/c", "é/ሴ", "a+b=c&d", "100%", "a:b@c,d", "a//b", "(a)*!'~"])
def test_moto_stores_and_returns_an_object(moto, key):
    origin, login, _ = moto
    request = [origin + "/bucket/${$key|path}", "--arg", "key", key, "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", login]
    enrich(*request, "-X", "PUT", "--body", '{"key":${$key}}').answers()
    assert enrich(*request).answers() == [{"key": key}]


def test_moto_takes_a_session_and_a_query(moto):
    origin, _, variables = moto
    request = [f"{origin}/bucket?prefix=a b&list-type=2", "--aws-sigv4", "aws:amz:us-east-1:s3"]
    assert "<Name>bucket</Name>" in enrich(*request, env=variables).stdout


def test_moto_takes_a_form(moto):
    origin, login, _ = moto
    form = ["--form", "Action=GetUser", "--form", "UserName=ann", "--form", "Version=2010-05-08", "--lookup"]
    assert "user/ann" in enrich(origin, *form, "--aws-sigv4", "aws:amz:us-east-1:iam", "-u", login).stdout


def test_moto_refuses_a_wrong_secret(moto):
    origin, login, _ = moto
    run = enrich(f"{origin}/bucket/plain", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", login + "x")
    run.assert_failed("403", "SignatureDoesNotMatch")
