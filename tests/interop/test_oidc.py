"""Tokens from a real OpenID Connect provider, got by its login flow."""

import json
import socket
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import grpc
import pytest
import requests

from processes import Process, free_ports
from test_opentelemetry import TRACE, log_request, logs_stub

USERS = [{"sub": "ann", "org": "acme", "email": "ann@example.com"}, {"sub": "bob", "org": "bolt"}, {"sub": "cy"}]
CALLBACK = "http://127.0.0.1/unused"


@contextmanager
def provider(port):
    """Each run has a new RSA key."""

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    users = [word for user in USERS for word in ("--user-claims", json.dumps(user))]
    with Process("oidc-provider-mock", "--port", port, *users) as process:
        process.wait_until(listens)
        yield f"http://127.0.0.1:{port}"


def log_in(issuer, user, client="needle"):
    """The header that carries the user's ID token."""
    endpoints = requests.get(f"{issuer}/.well-known/openid-configuration").json()
    asked = {"client_id": client, "redirect_uri": CALLBACK, "response_type": "code", "scope": "openid email"}
    granted = requests.post(
        endpoints["authorization_endpoint"], data={"sub": user}, params=asked, allow_redirects=False
    )
    code = parse_qs(urlsplit(granted.headers["location"]).query)["code"][0]
    trade = {"grant_type": "authorization_code", "code": code, "redirect_uri": CALLBACK}
    token = requests.post(endpoints["token_endpoint"], data=trade, auth=(client, "secret")).json()["id_token"]
    return {"authorization": f"Bearer {token}"}


def flags(issuer):
    return "--oidc-issuer", issuer, "--oidc-audience", "needle", "--oidc-tenant-claim", "org"


def status(lake, headers):
    return requests.get(f"{lake.url['query']}/api/v1/indexes", headers=headers).status_code


def test_users_write_over_grpc_and_read_only_their_own_tenant(open_lake):
    with provider(*free_ports(1)) as issuer:
        lake = open_lake(*flags(issuer))
        ann, bob, cy = (log_in(issuer, user["sub"]) for user in USERS)
        for headers, text in [(ann, "anvils"), (bob, "nuts")]:
            logs_stub(lake).Export(log_request(text), metadata=list(headers.items()))
        for lake.headers, text in [(ann, "anvils"), (bob, "nuts")]:
            assert [row["raw"] for row in lake.rows("events", TRACE.hex())] == [text]

        stranger = log_in(issuer, "ann", client="another-application")
        assert [status(lake, headers) for headers in (ann, cy, stranger)] == [200, 403, 401]
        for headers, code in [(cy, "PERMISSION_DENIED"), (stranger, "UNAUTHENTICATED")]:
            with pytest.raises(grpc.RpcError) as refusal:
                logs_stub(lake).Export(log_request("no"), metadata=list(headers.items()))
            assert refusal.value.code().name == code


def test_a_provider_that_comes_back_with_a_new_key_ends_the_old_tokens(open_lake):
    [port] = free_ports(1)
    with provider(port) as issuer:
        lake, old = open_lake(*flags(issuer)), log_in(issuer, "ann")
        assert status(lake, old) == 200
    with provider(port):
        assert [status(lake, headers) for headers in (log_in(issuer, "ann"), old)] == [200, 401]
