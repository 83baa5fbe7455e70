"""Elasticsearch's and OpenSearch's own clients, and rsyslog, as they come."""

import json
import socket
from pathlib import Path
from urllib.parse import urlsplit

import elasticsearch
import elasticsearch.helpers
import opensearchpy
import opensearchpy.helpers
import pytest

from processes import Process, free_ports, wait_for
from servers import program

CLIENTS = {
    "elasticsearch": (elasticsearch.Elasticsearch, elasticsearch.helpers),
    "opensearch": (opensearchpy.OpenSearch, opensearchpy.helpers),
}


@pytest.fixture
def orders(open_lake):
    def start(*flags, **env):
        lake = open_lake(*flags, **env)
        lake.headers = {"Authorization": "Bearer out"} if "--query-token" in flags else {}
        lake.create("orders", "k", k="text", n="long")
        return lake

    return start


def actions(numbers):
    return [{"_index": "orders", "_source": {"k": "é", "n": n}} for n in numbers]


def stored(lake):
    return sorted(row["n"] for row in lake.rows("orders", "é"))


@pytest.mark.parametrize(("prefix", "compress"), [("", False), ("/api/v1/_elastic", True)])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_pings_indexes_and_learns_which_documents_failed(orders, name, prefix, compress):
    lake = orders()
    connect, helpers = CLIENTS[name]
    client = connect(lake.url["ingest"] + prefix, http_compress=compress)
    assert client.ping()
    assert client.cluster.health()["status"] == "green"
    assert client.index(index="orders", body={"k": "é", "n": 0})["result"] == "created"
    succeeded, [failure] = helpers.bulk(client, actions([*range(1, 1200), "many"]), raise_on_error=False, refresh=True)
    assert (succeeded, failure["index"]["error"]["type"]) == (1199, "mapper_parsing_exception")
    assert stored(lake) == list(range(1200))
    with pytest.raises((elasticsearch.ApiError, opensearchpy.TransportError)) as refusal:
        client.search(index="orders")
    assert "POST /api/v1/sql" in refusal.value.info["error"]["reason"]


def test_each_way_that_clients_send_a_token_is_taken(orders):
    lake = orders("--ingest-token", "old,in", "--query-token", "out")
    url = lake.url["ingest"]
    ways = [{"bearer_auth": "in"}, {"basic_auth": ("any", "old")}, {"api_key": "in"}, {"api_key": ("id", "in")}]
    clients = [elasticsearch.Elasticsearch(url, **way) for way in ways]
    for n, client in enumerate([*clients, opensearchpy.OpenSearch(url, http_auth=("any", "in"))]):
        client.index(index="orders", body={"k": "é", "n": n})
    for way in [{}, {"bearer_auth": "out"}]:
        with pytest.raises(elasticsearch.AuthenticationException):
            elasticsearch.Elasticsearch(url, **way).index(index="orders", body={"k": "é", "n": -1})
    assert stored(lake) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_s_own_retries_get_every_row_past_the_rate_limit_once(orders, name):
    lake = orders(NEEDLE_INGEST_RATE="2")
    connect, helpers = CLIENTS[name]
    retrying = {"chunk_size": 10, "max_retries": 20, "initial_backoff": 0.2, "max_backoff": 0.5}
    assert helpers.bulk(connect(lake.url["ingest"]), actions(range(60)), **retrying) == (60, [])
    assert stored(lake) == list(range(60))


RSYSLOG = """
module(load="imtcp")
module(load="omelasticsearch")
input(type="imtcp" address="127.0.0.1" port="{syslog_port}")
template(name="document" type="list" option.jsonf="on") {{
  property(outname="@timestamp" name="timereported" dateFormat="rfc3339" format="jsonf")
  property(outname="host" name="hostname" format="jsonf")
  property(outname="message" name="msg" format="jsonf")
  property(outname="severity" name="syslogseverity-text" format="jsonf")
}}
if $inputname == "imtcp" then action(type="omelasticsearch" server="127.0.0.1" serverport="{port}" template="document"
  searchIndex="syslog" {options})
"""


@pytest.mark.parametrize("options", ['bulkmode="on"', 'bulkmode="on" searchType=""', 'searchType=""', ""])
def test_rsyslog_ships_syslog_lines(open_lake, tmp_path, options):
    lake = open_lake()
    lake.create("syslog", "host", host="text", message="text")
    [syslog_port] = free_ports(1)
    config = tmp_path / "rsyslog.conf"
    config.write_text(RSYSLOG.format(syslog_port=syslog_port, port=urlsplit(lake.url["ingest"]).port, options=options))
    rsyslogd = Path(program("rsyslogd"))
    [modules] = rsyslogd.parents[1].glob("lib/*/rsyslog")
    messages = [f'line {n:03} says "é" \\ ok' for n in range(200)]
    with Process(rsyslogd, "-n", "-iNONE", "-f", config, "-M", modules) as shipper:
        with shipper.wait_until(lambda: socket.create_connection(("127.0.0.1", syslog_port))) as syslog:
            lines = (f"<11>1 2026-01-01T13:00:00.25+01:00 web-1 shop - - - {text}\n" for text in messages)
            syslog.sendall("".join(lines).encode())
        wait_for(lambda: len(lake.rows("syslog", "web-1")) >= len(messages))
    rows = lake.rows("syslog", "web-1")
    assert sorted(row["message"] for row in rows) == messages
    assert rows[0]["timestamp"].startswith("2026-01-01T12:00:00.25")
    assert json.loads(rows[0]["attributes"]) == {"severity": "err"}
