"""SQL over HTTP against ClickHouse and DuckDB in process, and lookups beside a heavy query."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any

import access_logs
import sql_tables
from bench import Bench
from figures import Figure, at_most, versus
from sql_tables import TABLE, Rows, Sql
from timing import FEWEST_SAMPLES, SECONDS, WARM_UP, milliseconds

RUNS = 21
PEERS = ["ClickHouse", "DuckDB"]
# The peer that each query must be no slower than. The point query must be ten times as fast as either.
TARGETS = {
    "Newest 100": "ClickHouse",
    "Count in a window": "ClickHouse",
    "Group by host": "DuckDB",
    "Top 10 users": "DuckDB",
    "LIKE": "DuckDB",
}
POINT = "One trace"


def trace_ids(sql: Sql, rows: int, count: int) -> list[str]:
    """From all over the table. Ids are random, so their own order jumps about in it."""
    moments = (moment(rows, number / count) for number in range(count))
    first_after = f"SELECT trace_id FROM {TABLE} WHERE timestamp >= {{}} ORDER BY timestamp LIMIT 1"
    return sorted({sql(first_after.format(at))[0][0] for at in moments})


def moment(rows: int, fraction: float) -> str:
    micros = access_logs.START_MICROS + rows * access_logs.MICROS_APART * fraction
    return f"'{datetime.fromtimestamp(micros / 1e6, UTC):%F %T.%f}'"


def queries(sql: Sql, rows: int, seed: int) -> dict[str, list[str]]:
    """Each has new literals, so that no cache of results helps, and one right answer, order included."""
    rng, count, at = random.Random(seed), WARM_UP + RUNS, partial(moment, rows)
    select = f"SELECT {', '.join(access_logs.COLUMNS)} FROM {TABLE}"
    fractions, floors = [rng.uniform(0, 0.9) for _ in range(count)], rng.sample(range(500, 1500), count)
    return {
        POINT: [f"{select} WHERE trace_id = '{key}' ORDER BY timestamp" for key in trace_ids(sql, rows, count)],
        "Newest 100": [
            f"{select} WHERE timestamp < {at(1 - f / 1000)} ORDER BY timestamp DESC LIMIT 100" for f in fractions
        ],
        "Count in a window": [
            f"SELECT count(*) FROM {TABLE} WHERE timestamp >= {at(f)} AND timestamp < {at(f + 0.1)}" for f in fractions
        ],
        "Group by host": [
            f"SELECT host, count(*), max(latency_us) FROM {TABLE} WHERE latency_us > {n} GROUP BY host ORDER BY host"
            for n in floors
        ],
        "Top 10 users": [
            f"SELECT user_id, count(*) AS n FROM {TABLE} WHERE latency_us > {n}"
            " GROUP BY user_id ORDER BY n DESC, user_id LIMIT 10"
            for n in floors
        ],
        "LIKE": [f"SELECT count(*) FROM {TABLE} WHERE message LIKE '%{word}%'" for word in words(sql, rng)],
    }


def other_queries(sql: Sql, rows: int, seed: int) -> dict[str, list[str]]:
    """Shapes that have no target."""
    rng, count = random.Random(seed), WARM_UP + RUNS
    select, floors = f"SELECT {', '.join(access_logs.COLUMNS)} FROM {TABLE}", rng.sample(range(500, 1500), count)
    users = sorted({user for [user] in sql(f"SELECT user_id FROM {TABLE} ORDER BY timestamp LIMIT 1000")})
    by_floor = {
        "Mean by host and status": f"SELECT host, status, floor(avg(latency_us)) FROM {TABLE} WHERE latency_us > {{}}"
        " GROUP BY host, status ORDER BY host, status",
        "Count by minute": f"SELECT date_trunc('minute', timestamp) AS m, count(*) FROM {TABLE}"
        " WHERE latency_us > {} GROUP BY m ORDER BY m",
        "Distinct users": f"SELECT count(DISTINCT user_id) FROM {TABLE} WHERE latency_us > {{}}",
        "Distinct users by host": f"SELECT host, count(DISTINCT user_id) FROM {TABLE} WHERE latency_us > {{}}"
        " GROUP BY host ORDER BY host",
        "Slowest 10": f"{select} WHERE latency_us > {{}} ORDER BY latency_us DESC, timestamp LIMIT 10",
        "Newest 100 errors": f"{select} WHERE status = 500 AND latency_us > {{}} ORDER BY timestamp DESC LIMIT 100",
        "Rows of slow traces": f"SELECT count(*), max(status) FROM {TABLE}"
        f" WHERE trace_id IN (SELECT trace_id FROM {TABLE} WHERE latency_us > 1000 * {{}})",
    }
    return {name: list(map(text.format, floors)) for name, text in by_floor.items()} | {
        "One user, not a key": [f"{select} WHERE user_id = '{user}' ORDER BY timestamp" for user in users[-count:]],
        "A word": [f"SELECT count(*) FROM {TABLE} WHERE match_terms(message, '{word}')" for word in words(sql, rng)],
    }


def words(sql: Sql, rng: random.Random) -> list[str]:
    messages = sql(f"SELECT message FROM {TABLE} ORDER BY timestamp LIMIT 1000")
    long = sorted({word for [message] in messages for word in message.split()[2:] if len(word) >= 6})
    return rng.sample(long, WARM_UP + RUNS)


def comparable(value: Any) -> Any:
    """Engines spell a time in different ways."""
    is_time = isinstance(value, str) and value.endswith("Z")
    return datetime.fromisoformat(value).replace(tzinfo=None) if is_time else value


def median_ms(sql: Sql, texts: list[str], answers: dict[str, Rows]) -> float:
    """Each answer must be the one that other engines gave."""
    millis: list[float] = []
    for text in texts:
        started = time.perf_counter()
        rows = sql(text)
        millis.append((time.perf_counter() - started) * 1000)
        rows = [list(map(comparable, row)) for row in rows]
        if not rows or answers.setdefault(text, rows) != rows:
            raise RuntimeError(f"{text} gave {rows[:3]}, and in another engine {answers.get(text, [])[:3]}")
        if sum(millis) > SECONDS * 1000 and len(millis) >= WARM_UP + FEWEST_SAMPLES:
            break
    return statistics.median(millis[WARM_UP:])


def logs(bench: Bench, rows: int, make: Callable[[Sql, int, int], dict[str, list[str]]]) -> Iterator[Figure]:
    engines = {"ClickHouse": sql_tables.clickhouse(bench, rows), "DuckDB": sql_tables.duckdb(bench, rows)}
    daemon = sql_tables.logs_in_needle(bench, rows)
    answers: dict[str, Rows] = {}
    for name, texts in make(sql_tables.needle(daemon), rows, bench.seed).items():
        ms = {"Needle": median_ms(sql_tables.needle(daemon), texts, answers)}
        ms |= {peer: median_ms(sql, texts, answers) for peer, sql in engines.items()}
        for peer in PEERS:
            bound = 10 if name == POINT else 1 if TARGETS.get(name) == peer else None
            yield versus(f"{name}, {rows:,} rows", ms, peer, bound=bound)


def usual(bench: Bench) -> Iterator[Figure]:
    return logs(bench, bench.rows // 5, queries)


def others(bench: Bench) -> Iterator[Figure]:
    return logs(bench, bench.rows // 5, other_queries)


def others_tenfold(bench: Bench) -> Iterator[Figure]:
    return logs(bench, 2 * bench.rows, other_queries)


def tenfold(bench: Bench) -> Iterator[Figure]:
    return logs(bench, 2 * bench.rows, queries)


def beside_heavy_queries(bench: Bench) -> Iterator[Figure]:
    """One client repeats a query that takes every core, while another looks keys up a millisecond apart."""
    rows = 2 * bench.rows
    daemon = sql_tables.logs_in_needle(bench, rows)
    sql = sql_tables.needle(daemon)
    keys = trace_ids(sql, rows, 2000)
    heavy = f"SELECT host, count(DISTINCT user_id) FROM {TABLE} WHERE message LIKE '%/api/%' GROUP BY host"

    def repeat_until(end: float) -> None:
        own = sql_tables.needle(daemon)
        while time.perf_counter() < end:
            own(heavy)

    def point(key: str) -> object:
        return sql(f"SELECT * FROM {TABLE} WHERE trace_id = '{key}'")

    lookups, points = [], []
    with ThreadPoolExecutor(1) as background:
        running = background.submit(repeat_until, time.perf_counter() + 2 * SECONDS)
        for key in keys:
            time.sleep(0.001)
            if not running.done():
                lookups.append(milliseconds(partial(daemon.lookup, TABLE, key)))
                points.append(milliseconds(partial(point, key)))
        running.result()
    yield Figure("Lookups, median", statistics.median(lookups), "ms")
    yield at_most("Lookups, p99", statistics.quantiles(lookups, n=100)[-1], "ms", 10)
    yield Figure("SQL point queries, median", statistics.median(points), "ms")
    yield Figure("SQL point queries, p99", statistics.quantiles(points, n=100)[-1], "ms")
