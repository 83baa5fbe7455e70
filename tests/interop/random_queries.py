"""Seeded rows and queries, in the SQL that DataFusion and DuckDB both read alike."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

Row = dict[str, Any]

MIDNIGHT = datetime(2026, 3, 10, tzinfo=UTC)
HOUR = 3600
BUYERS = [*(f"b{n}" for n in range(60)), "B1", "b1 ", "", "7", "007", "o'neil", "zoë", "a||b", "x" * 300]
HOSTS = ["web-1", "web-2", "Web-3", "db-é", "", "h" * 80 + "1", "h" * 80 + "2"]
REGIONS = ["eu", "us", "ap"]
WORDS = ["disk", "full", "slow", "Login", "retry", "ok", "50%", "a_b"]
EXTREME_IDS = [-(2**63) + 1, -1, 2**53 + 1, 2**63 - 1]
COLUMNS = ["timestamp", "id", "buyer", "host", "qty", "price", "paid", "seen", "message", "region"]


def orders(rng: random.Random, ids: range, hours: tuple[int, int], with_region: bool) -> list[Row]:
    """Many times are equal. Prices are quarters, so that their sums are exact in any order."""

    def maybe(value: object) -> object:
        return None if rng.random() < 0.1 else value

    def time() -> datetime:
        seconds = rng.randrange(hours[0] * HOUR, hours[1] * HOUR, rng.choice([1, HOUR // 2]))
        return MIDNIGHT + timedelta(seconds=seconds, microseconds=rng.choice([0, 0, 1, 999_999]))

    return [
        {
            "timestamp": time(),
            "id": id if rng.random() < 0.98 else rng.choice([None, id // 2, *EXTREME_IDS]),
            "buyer": maybe(rng.choice(BUYERS)),
            "host": maybe(rng.choice(HOSTS)),
            "qty": maybe(rng.randrange(-2, 9) + ids.start // 2000),
            "price": maybe(rng.randrange(-100, 4000) / 4),
            "paid": maybe(rng.random() < 0.5),
            "seen": maybe(time()),
            "message": maybe(" ".join(rng.choices(WORDS, k=3))),
            "region": maybe(rng.choice(REGIONS)) if with_region else None,
        }
        for id in ids
    ]


def people(rng: random.Random) -> list[Row]:
    names = [*rng.choices(BUYERS, k=50), "nobody", None]
    return [{"timestamp": MIDNIGHT, "name": name, "tier": rng.choice([None, 1, 2, 3])} for name in names]


@dataclass(frozen=True)
class Query:
    """Rows that tie may come in any order, so a result is right if its sort keys are, and `select` has its rows."""

    select: str
    order: str = ""
    page: str = ""
    keys: int = 0
    """How many of the first columns it is sorted by."""
    implied: bool = False
    """Whether the order is the one that Needle gives a plain select."""

    def text(self, explicit: bool = False) -> str:
        return " ".join(filter(None, [self.select, self.order if explicit or not self.implied else "", self.page]))


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, datetime):
        return f"'{value:%Y-%m-%dT%H:%M:%S.%f}Z'"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value).lower()


class Queries:
    """Values come from `rows`, so that predicates hit rows and the edges of files."""

    def __init__(self, seed: str, rows: list[Row]) -> None:
        self.rng, self.rows = random.Random(seed), rows
        self.pick = self.rng.choice

    def one_of(self, *makers: Callable[[], str]) -> str:
        return self.pick(makers)()

    def value(self, column: str) -> str:
        value = self.pick(self.rows)[column]
        if self.rng.random() < 0.1:
            value = {"id": 10**7, "buyer": "absent", "region": "zz", "qty": 99}.get(column, value)
        if isinstance(value, datetime):
            value += timedelta(microseconds=self.pick([0, 0, -1, 1]))
            plain = f"TIMESTAMP '{value:%Y-%m-%d %H:%M:%S.%f}'"
            return self.pick([literal(value), literal(value), plain, f"TIMESTAMP '{value:%Y-%m-%d} 00:00:00'"])
        if column == "qty" and value is not None:
            return self.pick([str(value), str(value), f"{value}.0", f"{value}.5"])
        return literal(value)

    def values(self, column: str) -> str:
        return ", ".join(self.value(column) for _ in range(self.pick([1, 2, 3, 5, 40])))

    def key(self) -> str:
        key = self.pick(["id", "id", "buyer", "buyer", "region"])
        return self.one_of(
            lambda: f"{key} = {self.value(key)}",
            lambda: f"{self.value(key)} = {key}",
            lambda: f"{key} IN ({self.values(key)})",
            lambda: f"({key} = {self.value(key)} OR {key} IN ({self.values(key)}))",
        )

    def window(self) -> str:
        first, last = sorted((self.value("timestamp") for _ in range(2)), key=lambda time: time.split("'")[1][:10])
        return self.pick(
            [
                f"timestamp BETWEEN {first} AND {last}",
                f"timestamp >= {first} AND timestamp < {last}",
                f"timestamp > {first} AND {last} >= timestamp",
                f"timestamp {self.pick(['<', '<=', '=', '>=', '>', '<>'])} {first}",
            ]
        )

    def comparison(self) -> str:
        column, negation = self.pick(COLUMNS), self.pick(["", "", "NOT "])
        text, word = self.pick(["message", "host", "buyer"]), self.pick([*WORDS, "web", "b1", "é"])
        pattern = self.pick([f"%{word}%", f"{word}%", f"%{word}", f"_{word[1:]}%", f"%{word}%l%"])
        return self.one_of(
            lambda: f"{column} {self.pick(['=', '<>', '<', '<=', '>', '>='])} {self.value(column)}",
            lambda: f"{column} {self.pick(['=', '<', '>'])} {self.value(column)}",
            lambda: f"{column} IS {negation}NULL",
            lambda: f"{column} {negation}IN ({self.values(column)})",
            lambda: f"({column} IS {negation}DISTINCT FROM {self.value(column)})",
            lambda: f"{text} {negation}{self.pick(['LIKE', 'LIKE', 'ILIKE'])} '{pattern}'",
            lambda: self.pick(["paid", "qty % 2 = 0", "lower(buyer) = 'b1'", "seen > timestamp", "id = qty", "1 = 0"]),
            lambda: self.pick(["coalesce(region, 'eu') = 'eu'", "qty * price > 2000", "id = '17'", "true"]),
        )

    def lists(self) -> str:
        """Two lists of one column, which an optimizer is tempted to merge."""
        column = self.pick(["buyer", "region", "host"])

        def one() -> str:
            either = f"({column} = {self.value(column)} OR {column} = {self.value(column)})"
            listed = f"{column} {self.pick(['', 'NOT '])}IN ({self.values(column)}{self.pick(['', '', ', host'])})"
            return self.pick(["", "", "NOT "]) + self.pick([either, listed, listed])

        return f"({one()} {self.pick(['AND', 'OR'])} {one()})"

    def predicate(self, depth: int = 2) -> str:
        if depth == 0 or self.rng.random() < 0.4:
            return self.one_of(self.key, self.window, self.comparison, self.comparison, self.lists)
        left, right = self.predicate(depth - 1), self.predicate(depth - 1)
        return self.pick([f"{left} AND {right}", f"{left} AND {right}", f"({left} OR {right})", f"NOT ({left})"])

    def where(self) -> str:
        clause = self.one_of(str, self.key, self.window, self.predicate, lambda: f"{self.key()} AND {self.predicate()}")
        return clause and f" WHERE {clause}"

    def page(self) -> str:
        limit = f"LIMIT {self.pick([0, 1, 1, 3, 10, 20, 100, 100, 2500])}"
        return self.pick([limit, limit, f"{limit} OFFSET {self.pick([1, 2, 7, 1500])}", "OFFSET 1", "", ""])

    def sorted(self, select: str, keys: int) -> Query:
        ways = ["ASC NULLS LAST", "ASC NULLS FIRST", "DESC NULLS FIRST", "DESC NULLS LAST"]
        order = ", ".join(f"{place + 1} {self.pick(ways)}" for place in range(keys))
        return Query(select, order and f"ORDER BY {order}", self.page(), keys)

    def some_columns(self) -> str:
        return ", ".join(self.rng.sample(COLUMNS[1:], self.pick([1, 2, 9])))

    def newest(self) -> Query:
        select = f"SELECT timestamp, {self.some_columns()} FROM orders{self.where()}"
        way = self.pick(["DESC", "DESC", "ASC"])
        return Query(select, f"ORDER BY timestamp {way}", self.page(), 1, way == "DESC" and self.pick([True, False]))

    def selects(self) -> Query:
        columns = self.rng.sample(COLUMNS, self.pick([1, 2, 4]))
        select = f"SELECT {self.pick(['', '', 'DISTINCT '])}{', '.join(columns)} FROM orders{self.where()}"
        return self.sorted(select, self.rng.randint(0, len(columns)))

    def measures(self) -> list[str]:
        column, number = self.pick(COLUMNS), self.pick(["qty", "price"])
        measures = ["count(*)", f"count({column})", f"min({column})", f"max({column})", f"sum({number})"]
        measures += [f"avg({number})", f"count(DISTINCT {column})", f"count(*) FILTER (WHERE {self.predicate(0)})"]
        chosen = self.pick([["count(*)"], self.rng.sample(measures, 1), self.rng.sample(measures, 3)])
        return [f"{measure} AS m{place}" for place, measure in enumerate(chosen)]

    def totals(self) -> Query:
        return Query(f"SELECT {', '.join(self.measures())} FROM orders{self.where()}")

    def groups(self) -> Query:
        choices = ["host", "buyer", "region", "qty", "paid", "id", "date_trunc('hour', timestamp)", "length(buyer)"]
        groups, measures = self.rng.sample(choices, self.pick([1, 1, 2])), self.measures()
        columns = self.pick([[*groups, *measures], ["count(*) AS n", *groups]])
        select = f"SELECT {', '.join(columns)} FROM orders{self.where()} GROUP BY {', '.join(groups)}"
        return self.sorted(select + self.pick(["", "", " HAVING count(*) > 2"]), self.pick([0, 1, 1]))

    def joins(self) -> Query:
        left, right = (f"(SELECT * FROM orders{self.where()})" for _ in range(2))
        join, negation = self.pick(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]), self.pick(["", "NOT "])
        tier, combined = f"tier = {self.pick([1, 2, 3])}", self.pick(["UNION", "UNION ALL", "EXCEPT"])
        selects = [
            f"SELECT tier, count(*), sum(qty) FROM {left} o {join} people p ON buyer = name GROUP BY tier",
            f"SELECT id, name FROM orders o {join} people p ON buyer = name AND {tier} WHERE {self.key()}",
            f"SELECT count(*), min(b.price) FROM {left} a {join} {right} b ON a.id = b.id",
            f"SELECT id, buyer FROM {left} o WHERE buyer {negation}IN (SELECT name FROM people WHERE {tier})",
            f"SELECT name, tier FROM people WHERE {negation}EXISTS (SELECT 1 FROM {left} o WHERE buyer = name)",
            f"SELECT id, host FROM {left} o WHERE timestamp = (SELECT max(timestamp) FROM {right} r)",
            f"SELECT host, qty FROM {left} a {combined} SELECT host, qty FROM {right} b",
            f"SELECT id, rank() OVER (PARTITION BY host ORDER BY timestamp DESC) FROM {left} o",
            f"SELECT timestamp FROM (SELECT timestamp FROM {left} o ORDER BY 1 DESC LIMIT 300) t WHERE {self.window()}",
        ]
        return self.sorted(self.pick(selects), self.pick([0, 1]))

    def frame(self) -> str:
        """An order and a frame in it. `ROWS` needs an order with no ties, or with ties only between equal rows."""
        way = self.pick(["ASC NULLS LAST", "ASC NULLS FIRST", "DESC NULLS FIRST", "DESC NULLS LAST"])
        unit, key = self.pick(["ROWS", "RANGE", "GROUPS"]), self.pick(["timestamp", "price", "seen", "qty"])
        order = ", ".join(f"{column} {way}" for column in ([key, *COLUMNS] if unit == "ROWS" else [key]))
        is_time = unit == "RANGE" and key in ("timestamp", "seen")
        near, far = (f"INTERVAL '{size} minutes'" if is_time else size for size in (1, self.pick([1, 2, 30])))
        starts, ends = (["CURRENT ROW", f"{far} {side}", f"UNBOUNDED {side}"] for side in ("PRECEDING", "FOLLOWING"))
        aside = [f"UNBOUNDED PRECEDING AND {near} PRECEDING", f"{near} FOLLOWING AND UNBOUNDED FOLLOWING"]
        if unit != "RANGE":
            aside += [f"{far} PRECEDING AND {near} PRECEDING", f"{near} FOLLOWING AND {far} FOLLOWING"]
        around = f"{self.pick(starts)} AND {self.pick(ends)}"
        return f"ORDER BY {order} {unit} BETWEEN {self.pick([around, around, self.pick(aside)])}"

    def windows(self) -> Query:
        window = f"{self.pick(['', 'PARTITION BY host', 'PARTITION BY buyer, paid'])} {self.frame()}"
        column, only = self.pick(COLUMNS[1:]), self.pick(["", "", " FILTER (WHERE paid)"])
        exact = ["count(*)", f"count({column})", f"min({column})", f"max({column})", "sum(qty)", "sum(price)"]
        calls = [f"{call}{only} OVER w" for call in [*exact, "avg(price)", "bit_xor(qty)"]]
        # The offset keeps what is rounded away from the halves, where the engines' last digits would decide.
        spreads = ["stddev(price)", "var_pop(qty)", "covar_samp(qty, price)", "regr_avgx(qty, price)"]
        calls += [f"floor({call}{only} OVER w * 100 + 0.1234567)" for call in spreads]
        calls += [f"{call}() OVER w" for call in ["rank", "dense_rank", "percent_rank", "cume_dist"]]
        if " ROWS " in window:
            calls += [f"{call}({column}) OVER w" for call in ["first_value", "last_value", "lag", "lead"]]
            calls += [f"nth_value({column}, 2) OVER w", f"lag({column}, 3) OVER w"]
        chosen = ", ".join(f"{call} AS w{place}" for place, call in enumerate(self.rng.sample(calls, 3)))
        return Query(f"SELECT timestamp, id, {chosen} FROM orders{self.where()} WINDOW w AS ({window})")

    def relation(self, depth: int) -> str:
        """A few rows. Every one has the columns `a`, `b` and `s`, so a rule that goes by names alone is found out."""
        if depth == 0:
            first = self.rng.randrange(len(self.rows))
            return self.pick(
                [
                    f"(SELECT qty AS a, id % 4 AS b, host AS s FROM orders WHERE id BETWEEN {first} AND {first + 12})",
                    f"(SELECT tier AS a, tier - 1 AS b, name AS s FROM people WHERE name < 'b{self.pick('123')}')",
                ]
            )
        t, u = (f"{self.relation(depth - 1)} {name}" for name in "tu")
        (w, x, y, z), sides = self.rng.choices("ab", k=4), self.rng.choices("tu", k=4)
        join, negation = self.pick(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]), self.pick(["", "NOT "])
        test = self.pick(["> 1", "< 2", "= 1", f"IS {negation}NULL", "IS DISTINCT FROM 2 AND true"])
        on, more = f"t.{w} {self.pick('==<')} u.{x}", f"{self.pick(['AND', 'WHERE'])} {sides[3]}.{y} {test}"
        either, joined = self.pick(["", "", " OR t.a = 1"]), f"{sides[0]}.{y} AS a, {sides[1]}.{z} AS b, {sides[2]}.s"
        selects = [
            f"SELECT {w} AS a, {self.pick([x, '1', 'coalesce(b, 0)'])} AS b, s FROM {t} WHERE t.{y} {test}",
            f"SELECT {joined} FROM {t} {join} {u} ON {on}",
            f"SELECT {joined} FROM {t} {join} {u} ON {on} {more}",
            f"SELECT {w} AS a, {x} AS b, s FROM {t} WHERE t.{y} {negation}IN (SELECT {z} FROM {u}){either}",
            f"SELECT {y} AS a, {z} AS b, s FROM {t} WHERE {negation}EXISTS (SELECT 1 FROM {u} WHERE {on}){either}",
            f"SELECT t.{w} AS a, count({self.pick(['*', 'DISTINCT b'])}) AS b, min(s) AS s FROM {t} GROUP BY t.{w}",
            f"SELECT count(*) AS a, max(b) AS b, max(s) AS s FROM {t}",
            f"SELECT * FROM {t} ORDER BY {w} DESC NULLS LAST, a NULLS LAST, b NULLS LAST, s NULLS LAST LIMIT 5",
            f"SELECT * FROM {t} {self.pick(['UNION', 'UNION ALL', 'EXCEPT', 'INTERSECT'])} SELECT b, a, s FROM {u}",
        ]
        return f"({self.pick(selects)})"

    def nested(self) -> Query:
        columns, where = self.pick(["a, b, s", "a, s", "b"]), self.pick(["", "", " WHERE a > 0", " WHERE b IS NULL"])
        return Query(f"SELECT {columns} FROM {self.relation(2)} t{where}")
