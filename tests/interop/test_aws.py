"""`${SECRETS_AWS:ID}` through the real `aws` command, against moto."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import enrich, free_port, serving

SECRET = "key $(from) 'aws'"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    """The environment in which `aws` talks to moto, and to nothing else."""
    port = free_port()
    directory = tmp_path_factory.mktemp("moto")
    env = {
        "PATH": str(Path(sys.executable).parent),
        "HOME": str(directory),
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port, directory):
        create = ["aws", "secretsmanager", "create-secret", "--name", "prod/api", "--secret-string", SECRET]
        subprocess.run(create, env=env, check=True, capture_output=True)
        yield env


@pytest.mark.parametrize("name", ["prod/api", "arn:aws:secretsmanager:us-east-1:123456789012:secret:prod/api"])
def test_a_secret_reaches_the_server(aws, httpbin, name):
    run = enrich(f"{httpbin}/headers", "-H", f"X-Id: ${{SECRETS_AWS:{name}}}", "-v", env=aws)
    assert run.answers()[0]["headers"]["X-Id"] == SECRET
    assert SECRET not in run.stderr


def test_a_missing_secret_is_refused_at_start(aws, httpbin):
    run = enrich(f"{httpbin}/headers", "-H", "X-Key: ${SECRETS_AWS:prod/none}", env=aws)
    assert run.code == 2
    assert "prod/none" in run.stderr
    assert "ResourceNotFoundException" in run.stderr
