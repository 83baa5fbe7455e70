"""A measured figure, what it is compared with, and its target."""

from dataclasses import dataclass
from typing import Literal

COLUMNS = ["Figure", "Needle", "Against", "Ratio", "Target", "Result"]

Rule = Literal["faster", "within", "times", "at most"]
"""`faster`: the other's time over ours reaches the bound. `within` and `times`: our figure over the other's stays under
or reaches it. `at most`: the figure itself stays under it."""


def amount(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{digits} {unit}".strip()


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    other: str | None = None
    other_value: float | None = None
    rule: Rule = "faster"
    bound: float | None = None

    @property
    def ratio(self) -> float | None:
        if self.other_value is None:
            return None
        return self.other_value / self.value if self.rule == "faster" else self.value / self.other_value

    @property
    def met(self) -> bool | None:
        if self.bound is None:
            return None
        judged = self.value if self.ratio is None or self.rule == "at most" else self.ratio
        return judged >= self.bound if self.rule in ("faster", "times") else judged <= self.bound

    def cells(self) -> list[str]:
        """The figure as text, one item for each of `COLUMNS`."""
        against = ratio = target = ""
        if self.other_value is not None and self.ratio is not None:
            against = f"{self.other}: {amount(self.other_value, self.unit)}"
            ratio = amount(self.ratio, "") + ("x as fast" if self.rule == "faster" else "x")
        if self.bound is not None:
            limit = amount(self.bound, self.unit) if self.rule == "at most" else f"{self.bound:g}x"
            target = f"{'≥' if self.rule in ('faster', 'times') else '≤'} {limit}"
        result = {True: "met", False: "MISSED", None: ""}[self.met]
        return [self.name, amount(self.value, self.unit), against, ratio, target, result]


def at_most(name: str, value: float, unit: str, bound: float) -> Figure:
    return Figure(name, value, unit, rule="at most", bound=bound)


def versus(name: str, ms: dict[str, float], other: str, rule: Rule = "faster", bound: float | None = None) -> Figure:
    """Needle's time in `ms` against that of `other`."""
    return Figure(name, ms["Needle"], "ms", other, ms[other], rule, bound)
