"""Metrics that are read, not counted: the shared budgets, and the health of the store and the config."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from runbrake import money
from runbrake.config.live import Live
from runbrake.core.accounting.budgets import Level, Slot
from runbrake.store.base import StoreError
from runbrake.store.journal import Journal

MAX_BUDGET_SERIES = 200
"""The fullest counters. An agent chooses the values of a budget that is split by a header."""


class StoreGauges(Collector):
    def __init__(self, live: Live, journal: Journal) -> None:
        self._live = live
        self._journal = journal
        self._budgets: list[tuple[Slot, Level]] = []

    async def refresh(self) -> None:
        """While the store is down, the last values stand."""
        if not self._journal.health.failing:
            with suppress(StoreError):
                async with self._journal.health.watch():
                    self._budgets = (await self._journal.accounting.current(self._journal.clock()))[:MAX_BUDGET_SERIES]

    def collect(self) -> Iterator[Metric]:
        journal = self._journal
        families = {
            name: GaugeMetricFamily(
                f"runbrake_budget_{name}", f"{meaning}, in the config's currency.", labels=["budget", "by"]
            )
            for name, meaning in [
                ("used", "Spent this period"),
                ("held", "Held by calls in flight"),
                ("limit", "The limit"),
            ]
        }
        live, budgets = self._live, self._live.config.budgets
        for slot, level in (pair for pair in self._budgets if pair[0].budget in budgets):
            for family, amount in zip(families.values(), (*level, budgets[slot.budget].cost), strict=True):
                family.add_metric([slot.budget, slot.values], amount / money.UNIT)
        yield from families.values()
        yield GaugeMetricFamily("runbrake_store_up", "Whether the store answers.", int(not journal.health.failing))
        yield GaugeMetricFamily(
            "runbrake_store_backlog", "Records that wait for the store to come back.", journal.backlog
        )
        yield CounterMetricFamily("runbrake_store_errors", "Store operations that failed.", journal.health.errors)
        bypassed = CounterMetricFamily(
            "runbrake_store_bypassed", "Decisions made without the store.", labels=["decision"]
        )
        for decision, count in journal.bypassed.items():
            bypassed.add_metric([decision], count)
        yield bypassed
        yield GaugeMetricFamily(
            "runbrake_config_ok", "Whether the config files are the ones in force.", int(not live.problems)
        )
        reloads = CounterMetricFamily("runbrake_config_reloads", "Tries to reload the config.", labels=["result"])
        for result, count in live.reloads.items():
            reloads.add_metric([result], count)
        yield reloads
        yield InfoMetricFamily(
            "runbrake_config",
            "The config in force.",
            {"revision": live.config.revision, "currency": live.config.currency},
        )
