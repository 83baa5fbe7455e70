"""Needle and a real Jaeger, given the same spans, answer with the same JSON."""

import json
import random
from urllib.parse import quote, urlencode

import pytest

import servers
from binaries import fetch
from lake_process import Lake
from processes import wait_for
from spans import KINDS, STATUSES, Span, send_otlp, send_thrift

MIDNIGHT = 1_773_100_800_000_000
SERVICES = ["shop", "db/main", "café 'x'"]
OPERATIONS = ["GET /cart?id=1", "pay", 'SELECT "a"\n']
ATTRIBUTES = {"code": [200, 500], "hit": [True, False], "ratio": [0.25, 2.0], "user": ["ann", "o'neil", "\x1b<é>", "7"]}


def make_spans():
    rng, spans = random.Random(1), []
    for number in range(40):
        # Jaeger writes only 16 digits of an id whose upper half is zero, where Needle always writes 32.
        trace, first = rng.getrandbits(rng.choice([70, 128])) | 1 << 64, len(spans)
        for place in range(rng.randint(1, 6)):
            service, status = rng.choice(SERVICES), rng.choice(STATUSES)
            start = MIDNIGHT + (number - 20) * 3_600_000_000 + rng.randrange(10**10)
            events = [(start + n, f"step {n}", {"try": n, "why": "slow"}) for n in range(rng.randrange(3))]
            span = Span(
                trace=trace,
                id=rng.getrandbits(rng.choice([20, 64])),
                parent=rng.choice(spans[first:]).id if place else 0,
                service=service,
                resource={"zone": rng.choice(["a", "b"]), "cores": len(service)},
                name=rng.choice(OPERATIONS),
                start=start,
                duration=rng.choice([0, 1, 100_000, 1_500_000, 4_350_000]),
                kind=rng.choice(KINDS),
                status=status,
                message="gone" if status == "ERROR" else "",
                attributes={key: rng.choice(values) for key, values in ATTRIBUTES.items() if rng.random() < 0.6},
                events=events,
                links=[(other.trace, other.id) for other in rng.sample(spans[:first], min(first, rng.randrange(2)))],
            )
            spans.append(span)
    rng.shuffle(spans)
    return spans


SPANS = make_spans()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """`both(path, **parameters)` gives Needle's reply and Jaeger's."""
    with servers.jaeger() as (collector, jaeger), Lake("--lake", tmp_path_factory.mktemp("lake"), env={}) as lake:
        lake.wait_until_listening()
        for part, commit in enumerate(["force", "force", "wait_for"]):
            send_otlp(lake.url["ingest"], SPANS[part::3], commit)
        for span in SPANS:
            send_thrift(collector, span)
        every_trace = f"{jaeger}/api/traces?" + "&".join({f"traceID={span.trace:x}" for span in SPANS})
        wait_for(lambda: sum(len(trace["spans"]) for trace in fetch(every_trace).json()["data"]) == len(SPANS))
        urls = [lake.url["query"], jaeger]
        yield lambda path, **parameters: [fetch(f"{url}{path}?{urlencode(parameters, doseq=True)}") for url in urls]


def comparable(trace):
    """Without what has no meaning: the order of spans and tags, the names of processes, and Jaeger's own notes."""

    def tags(tags):
        return sorted((tag for tag in tags if tag["key"] != "internal.span.format"), key=lambda tag: tag["key"])

    for process in trace["processes"].values():
        process["tags"] = tags(process["tags"])
    for part in [trace, *trace["spans"]]:
        assert all("clock skew" in warning for warning in part.pop("warnings", None) or [])
    for span in trace["spans"]:
        span["tags"], span["processID"] = tags(span["tags"]), trace["processes"][span["processID"]]
        for log in span["logs"]:
            assert log["fields"][0]["key"] == "event"
            log["fields"] = tags(log["fields"])
    spans = sorted(trace["spans"], key=lambda span: span["spanID"])
    return trace | {"spans": spans, "processes": sorted(trace["processes"].values(), key=str)}


def traces(reply):
    assert (reply.status, reply.content_type) == (200, "application/json"), reply.body
    return {trace["traceID"]: comparable(trace) for trace in reply.json()["data"]}


def test_every_trace_is_the_same(both):
    for trace in {span.trace for span in SPANS}:
        ours, theirs = map(traces, both(f"/api/traces/{trace:X}"))
        assert ours == theirs
        assert list(ours) == [f"{trace:032x}"]
    ours, theirs = map(traces, both("/api/traces", traceID=[f"{span.trace:x}" for span in SPANS[:2]]))
    assert ours == theirs
    assert ours


def test_names_are_the_same(both):
    for path in ["/api/services", *(f"/api/services/{quote(name, safe='')}/operations" for name in [*SERVICES, "no"])]:
        ours, theirs = (reply.json() for reply in both(path))
        assert ours == {"data": sorted(theirs["data"] or []), "total": theirs["total"]}


def test_random_searches_find_the_same_traces(both):
    rng, found = random.Random(2), 0
    tags = [{"code": "500"}, {"hit": "false", "zone": "a"}, {"ratio": "0.25"}, {"user": "o'neil"}, {"cores": "4"}]
    tags += [
        {"error": "true"},
        {"span.kind": "server"},
        {"otel.status_code": "OK"},
        {"otel.status_description": "gone"},
    ]
    for _ in range(100):
        start, end = sorted(span.start + rng.choice([-1, 0, 0, 1]) for span in rng.sample(SPANS, 2))
        optional = {
            "operation": rng.choice(OPERATIONS),
            "minDuration": rng.choice(["1us", "100ms", "1.5s"]),
            "maxDuration": rng.choice(["1500ms", "4.35s", "1m"]),
            "tags": json.dumps(rng.choice(tags)),
            "tag": "zone:b",
        }
        # Jaeger's own page sends the parameters that are not filled in, too.
        given = {name: value if rng.random() < 0.3 else "" for name, value in optional.items()}
        given = {name: value for name, value in given.items() if value or not name.startswith("tag")}
        if "tags" in given:
            given.pop("tag", None)
        given |= {"service": rng.choice(SERVICES), "start": start, "end": end, "limit": 100, "lookback": "custom"}
        ours, theirs = map(traces, both("/api/traces", **given))
        assert ours == theirs, given
        found += bool(ours)
    assert found > 50


def test_errors_have_the_same_status_and_shape(both):
    ours, theirs = both("/api/traces/ff")
    assert ours.status == theirs.status == 404
    assert all(ours.json()[key] == theirs.json()[key] for key in ["data", "total", "errors"])
    bad = [{"minDuration": "5"}, {"minDuration": "2s", "maxDuration": "1s"}, {"tags": "a=b"}, {"start": "today"}]
    replies = [both("/api/traces", service="shop", **parameters) for parameters in bad]
    for reply in [
        reply for pair in [*replies, both("/api/traces/xyz"), both(f"/api/traces/{'1' * 33}")] for reply in pair
    ]:
        assert (reply.status, reply.json()["data"], reply.json()["errors"][0]["code"]) == (400, None, 400)
