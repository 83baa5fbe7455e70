"""Spans, sent to Needle as OTLP and to Jaeger as Thrift. The Jaeger that can be installed takes no OTLP."""

import struct
import urllib.request
from dataclasses import dataclass, field

from binaries import fetch

Value = str | bool | int | float
Attributes = dict[str, Value]
KINDS = ["", "internal", "server", "client", "producer", "consumer"]
STATUSES = ["", "OK", "ERROR"]


@dataclass
class Span:
    """Times are in microseconds."""

    trace: int
    id: int
    parent: int
    service: str
    resource: Attributes
    name: str
    start: int
    duration: int
    kind: str = ""
    status: str = ""
    message: str = ""
    attributes: Attributes = field(default_factory=dict)
    events: list[tuple[int, str, Attributes]] = field(default_factory=list)
    links: list[tuple[int, int]] = field(default_factory=list)


def send_otlp(url: str, spans: list[Span], commit: str) -> None:
    def attributes(values: Attributes) -> list[object]:
        names = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
        return [{"key": key, "value": {names[type(value)]: value}} for key, value in values.items()]

    def ids(trace: int, span: int) -> dict[str, object]:
        return {"traceId": f"{trace:032x}", "spanId": f"{span:016x}"}

    def resource_spans(span: Span) -> object:
        events = [
            {"timeUnixNano": time * 1000, "name": name, "attributes": attributes(values)}
            for time, name, values in span.events
        ]
        record = ids(span.trace, span.id) | {
            "parentSpanId": f"{span.parent:016x}" if span.parent else "",
            "name": span.name,
            "kind": KINDS.index(span.kind),
            "startTimeUnixNano": span.start * 1000,
            "endTimeUnixNano": (span.start + span.duration) * 1000,
            "status": {"code": STATUSES.index(span.status), "message": span.message},
            "attributes": attributes(span.attributes),
            "events": events,
            "links": [ids(*link) for link in span.links],
        }
        resource = attributes({"service.name": span.service, **span.resource})
        return {"resource": {"attributes": resource}, "scopeSpans": [{"spans": [record]}]}

    reply = fetch(f"{url}/v1/traces?commit={commit}", {"resourceSpans": [resource_spans(span) for span in spans]})
    assert (reply.status, reply.json()) == (200, {})


@dataclass(frozen=True)
class Int32:
    value: int


Thrift = Value | Int32 | list["Struct"] | dict[int, "Thrift"]
Struct = dict[int, Thrift]


def thrift(value: Thrift) -> tuple[int, bytes]:
    """The type's number and the bytes, in Thrift's binary protocol. A struct's fields are keyed by number."""
    match value:
        case bool():
            return 2, bytes([value])
        case float():
            return 4, struct.pack(">d", value)
        case Int32(number):
            return 8, struct.pack(">i", number)
        case int():
            return 10, struct.pack(">Q", value % 2**64)
        case str():
            return 11, struct.pack(">i", len(value.encode())) + value.encode()
        case list():
            return 15, struct.pack(">bi", 12, len(value)) + b"".join(thrift(item)[1] for item in value)
    fields = ((number, *thrift(member)) for number, member in value.items())
    return 12, b"".join(struct.pack(">bh", kind, number) + body for number, kind, body in fields) + b"\0"


def send_thrift(url: str, span: Span) -> None:
    """Posts a `Batch` of jaeger.thrift."""

    def tags(values: Attributes) -> list[Struct]:
        types: list[type] = [str, float, bool, int]
        return [{1: key, 2: Int32(types.index(type(v))), 3 + types.index(type(v)): v} for key, v in values.items()]

    implied: Attributes = {"span.kind": span.kind, "error": span.status == "ERROR"}
    implied |= {"otel.status_code": span.status, "otel.status_description": span.message}
    related = [(0, span.trace, span.parent)] * bool(span.parent) + [(1, *link) for link in span.links]
    record: Struct = {
        1: span.trace,
        2: span.trace >> 64,
        3: span.id,
        4: span.parent,
        5: span.name,
        6: [{1: Int32(kind), 2: trace, 3: trace >> 64, 4: other} for kind, trace, other in related],
        7: Int32(0),
        8: span.start,
        9: span.duration,
        10: tags(span.attributes | {key: value for key, value in implied.items() if value}),
        11: [{1: time, 2: tags({"event": name, **values})} for time, name, values in span.events],
    }
    body = thrift({1: {1: span.service, 2: tags(span.resource)}, 2: [record]})[1]
    request = urllib.request.Request(f"{url}/api/traces", body, {"Content-Type": "application/x-thrift"})
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()
