"""Flags, on arrival, the records that meet one of the config's rules."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdet.alerts.findings import Findings
from streamdet.alerts.text import facts_of
from streamdet.config.schema import Config
from streamdet.config.tables import Rule
from streamdet.core.arrays import Ints
from streamdet.core.masking import mask_cards
from streamdet.core.records import Records
from streamdet.detectors.base import Context, Detector, Outcome, Verdict
from streamdet.features.conditions import Candidates, Matcher


class RuleDetector(Detector):
    """It has no state: what a rule needs of history is in the features."""

    name, ignores_window = "rule", True

    def __init__(self, context: Context, window: range, state: Any) -> None:
        super().__init__(context, window, state)
        self._rules = [
            (replace(rule, name=mask_cards(rule.name)), Matcher(rule.when, context.secret))
            for rule in context.config.rules
        ]

    @classmethod
    def is_on(cls, config: Config) -> bool:
        return bool(config.rules)

    @classmethod
    def may_flag_early(cls, context: Context, records: Records) -> bool:
        return True

    def screen(self, records: Records) -> Findings | None:
        """A rule on a ratio waits, since a new entity's mean is not yet learnt."""
        ratios = {name for name, each in self.context.config.features.items() if each.ratio_to}
        return self._find(
            records, [each for each in self._rules if ratios.isdisjoint(each[0].when)]
        )

    def add(self, records: Records, ranges: Ints) -> Outcome:
        return Outcome(self._find(records, self._rules))

    def explain(self, number: int) -> Verdict:
        record = self.context.recent.take(np.array([number]))
        if found := self._find(record, self._rules):
            return Verdict(
                f"none is retained, but with these settings it meets {found.grounds[0]}", 1
            )
        candidate, reasons = self._candidates(record), []
        for rule, matcher in self._rules:
            (facts,) = facts_of(candidate, matcher.unmet(candidate))
            reasons.append(f'"{rule.name}" is not met, as {facts}')
        return Verdict("; ".join(reasons))

    def _candidates(self, records: Records) -> Candidates:
        features = zip(self.context.config.features, records.values.T, strict=True)
        return Candidates(records.batch, dict(features))

    def _find(self, records: Records, rules: list[tuple[Rule, Matcher]]) -> Findings | None:
        candidates, first = self._candidates(records), np.full(len(records), -1, np.int16)
        for place, (_, matcher) in reversed(list(enumerate(rules))):
            first[matcher.matches(candidates)] = place
        if not len(rows := np.flatnonzero(first >= 0)):
            return None
        matched, grounds = first[rows], np.empty(len(rows), object)
        for place in np.unique(matched).tolist():
            rule, own = rules[place][0], matched == place
            facts = facts_of(
                self._candidates(records.take(records.first + rows[own])), list(rule.when)
            )
            grounds[own] = [f"{rule.name}: {each}" for each in facts]
        names = [rules[place][0].name for place in matched.tolist()]
        numbers = records.first + rows
        return Findings(self.name, numbers, np.ones(len(rows)), grounds.tolist(), rules=names)
