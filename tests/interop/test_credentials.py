"""Credentials as AWS users have them. Loopback mocks hand out temporary keys that MinIO issued and checks."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

import servers
from binaries import Cli

ROLE = "arn:aws:iam::000000000000:role/needle"


@pytest.fixture
def keys(minio):
    root = {"aws_access_key_id": servers.ACCESS_KEY, "aws_secret_access_key": servers.SECRET_KEY}
    sts = boto3.client("sts", endpoint_url=minio.endpoint, region_name=servers.REGION, **root)
    issued = sts.assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    return issued | {"Expiration": issued["Expiration"].isoformat()}


@pytest.fixture
def assert_indexes_with(bucket):
    def check(**env):
        bucket.write("data/a.parquet", k=["a"], n=[1])
        needle = Cli({name: value for name, value in bucket.env.items() if "KEY" not in name} | env)
        needle("index", "--data", bucket.url("data"), "--index", bucket.url("index"), "--key-column", "k")
        assert needle("query", "a", "--index", bucket.url("index"))["rows"] == [{"k": "a", "n": 1}]

    return check


@contextmanager
def answering(answer, tls=None):
    """The URL of a server that replies to every request with `answer(path)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = answer(self.path).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_profile(keys, tmp_path, assert_indexes_with):
    (tmp_path / "credentials").write_text(
        f"[work]\r\naws_access_key_id = {keys['AccessKeyId']}\r\naws_secret_access_key = {keys['SecretAccessKey']}\r\n"
        f"aws_session_token = {keys['SessionToken']}\r\n"
    )
    assert_indexes_with(AWS_PROFILE="work", AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "credentials"))


def test_an_instance_role(keys, assert_indexes_with):
    role = json.dumps(keys | {"Token": keys["SessionToken"]})
    with answering(lambda path: role if path.endswith("/needle") else "needle") as url:
        assert_indexes_with(AWS_METADATA_ENDPOINT=url, AWS_EC2_METADATA_DISABLED="false")


@pytest.mark.parametrize("named_in", ["environment", "profile"])
def test_a_web_identity(named_in, keys, tmp_path, assert_indexes_with):
    certificate, key, token, config = (str(tmp_path / name) for name in ("certificate", "key", "token", "config"))
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=sts -addext subjectAltName=IP:127.0.0.1"
    options = "-addext", "basicConstraints=CA:FALSE", "-out", certificate, "-keyout", key
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    (tmp_path / "token").write_text("our-identity")
    (tmp_path / "config").write_text(f"[default]\nrole_arn = {ROLE}\nweb_identity_token_file = {token}\n")
    settings = {
        "environment": {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": token},
        "profile": {"AWS_CONFIG_FILE": config},
    }[named_in]

    reply = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    for element in "Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse":
        reply = f"<{element}>{reply}</{element}>"
    with answering(lambda path: reply if "WebIdentityToken=our-identity" in path else "", tls) as url:
        assert_indexes_with(AWS_ENDPOINT_URL_STS=url, SSL_CERT_FILE=certificate, **settings)
