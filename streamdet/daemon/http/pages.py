"""The live page's views: the queue, a record and an entity."""

from collections.abc import Mapping
from typing import Any

from streamdet.alerts.subjects import Key
from streamdet.alerts.text import iso_time
from streamdet.core.batch import SECOND
from streamdet.core.events import Alert, alert_in
from streamdet.daemon.http.health import checks_of
from streamdet.daemon.http.payments import Payment, Payments, row_for
from streamdet.daemon.http.query import BLANK_GROUP, Query, opaque
from streamdet.daemon.http.review import Review, masked_spellings
from streamdet.daemon.http.window_part import WindowPart
from streamdet.daemon.status import Status
from streamdet.detectors.registry import detector_names
from streamdet.web import render
from streamdet.web.charts import alert_rate
from streamdet.web.rows import Row
from streamdet.web.timeline import timeline

_LISTED = 50
_PAYMENTS, _MAX_PAYMENTS = 100, 5000
_NEARBY, _MAX_WITH_ONE_ID = 60, 10


class Pages:
    """Owns what is kept between requests: the pictures, and the index of the records."""

    def __init__(self, status: Status) -> None:
        self._status, self._window, self._payments = status, WindowPart(status), Payments()

    def queue(self, review: Review, given: Mapping[str, str]) -> str:
        query, config = Query(given), self._status.partitions.config
        seen = "_".join(f"{each.number}.{each.engine.journal_end}" for each in review.folders)
        listed, following = review.listed(query, _LISTED, per_record=True)
        rows = [row_for(each.folder.engine, each.of_record) for each in listed]
        for row, each in zip(rows, listed, strict=True):
            row.link = query.link("record", id=row.record_key, at=row.at, cursor=each.cursor)
            if query.search.detector:
                row.score = alert_in(each.hit.event).score
        states: list[str | None] = [None, *(["open", "fraud", "honest"] if config.labels else [])]
        states += ["suppressed"] if config.holds_back or query["state"] == "suppressed" else []
        counts = {
            state: review.count(query, per_record=True, state=state)
            for state in dict.fromkeys([*states, query.search.state])
        }
        return self._page(
            "queue",
            query,
            rows=rows,
            counts=counts,
            following=following,
            seen=seen,
            groups=[name or BLANK_GROUP for name in sorted(self._status.groups)],
            detectors=detector_names(config),
            axes=self._axes(given),
            is_paper=given.get("colours") == "paper",
            same_id=given.get("also"),
            is_unfound="unfound" in given,
            summaries=self._summaries(review, query),
        )

    def parts(self, review: Review, given: Mapping[str, str]) -> dict[str, Any]:
        """What changes on the queue's page while it is open, without moving anything."""
        query, (across, up) = Query(given), self._axes(given)
        features, group = self._status.partitions.config.coordinates, self._group(query)
        axes = tuple(features.index(each) for each in dict.fromkeys([across, up]) if each)

        def marked() -> list[Alert]:
            own = Query({**query.filters, "group": query["group"] or group})
            return [
                alert_in(each.hit.event) for each in review.listed(own, _LISTED, per_record=True)[0]
            ]

        parts = self._summaries(review, query)
        if picture := self._window.html(group, axes or (0,), query.link(), marked):
            parts["picture"] = picture
        seen = dict(each.partition(".")[::2] for each in given.get("seen", "").split("_"))
        new = 0
        for folder in review.folders:
            last = seen.get(str(folder.number), "")
            search = folder.search_for(query, per_record=True)
            new += folder.alerts.count_after(search, int(last[:18]) if last.isdecimal() else 0)
        return {"parts": parts, "new": new}

    def health(self) -> dict[str, Any]:
        checks = list(checks_of(self._status))
        return {"parts": {name: render.part(name, checks) for name in ("pill", "checks", "banner")}}

    def record(self, review: Review, given: Mapping[str, str]) -> str | None:
        query, text = Query(given), given.get("id", "").strip()
        if not (found := self._find(review, "record", text, _MAX_WITH_ONE_ID)):
            return None
        meant = next((each for each in found if each.row.at == given.get("at")), found[0])
        following = None
        if query.cursor and (after := review.listed(query, 1, per_record=True)[0]):
            row = row_for(after[0].folder.engine, after[0].of_record)
            following = query.link("record", id=row.record_key, at=row.at, cursor=after[0].cursor)
        history = self._payments.around(meant, _NEARBY)
        why = self._payments.explain(meant) if not meant.row.is_alerted else None
        return self._page(
            "record",
            query,
            row=meant.row,
            events=[hit.event for hit in meant.hits],
            why=why,
            others=[each.row for each in found if each is not meant],
            is_newest=meant is found[0],
            following=following,
            chart=timeline([each.row for each in history], meant.row),
            nearby=_around(history, meant),
        )

    def entity(self, review: Review, given: Mapping[str, str]) -> str | None:
        asked = given.get("most", "")
        most = min(int(asked[:9]) or 1, _MAX_PAYMENTS) if asked.isdecimal() else _PAYMENTS
        if not (found := self._find(review, "entity", given.get("id", "").strip(), most + 1)):
            return None
        rows = [each.row for each in found[:most]]
        key = opaque(*dict.fromkeys(each.subject.entity_key for each in found))
        return self._page(
            "entity",
            Query({}),
            rows=rows,
            key=key,
            chart=timeline(rows),
            has_more=len(found) > len(rows),
            more=min(5 * most, _MAX_PAYMENTS) if most < _MAX_PAYMENTS else None,
        )

    def unfound(self) -> str:
        return self._page("unfound", Query({}))

    def address_for(self, review: Review, text: str) -> str:
        """Where a search leads. The address holds keys, and never the text."""
        entities, records = (self._keys(review, by, text) for by in ("entity", "record"))
        if not entities and not records:
            entities = [
                k for each in masked_spellings(text) for k in self._keys(review, "entity", each)
            ]
        if not entities:
            return f"record?id={opaque(*records)}" if records else "./?unfound"
        query = Query({"entity": opaque(*entities)})
        if review.count(query) or records:
            return query.link(also=records and opaque(*records))
        return f"entity?id={query['entity']}"

    def _keys(self, review: Review, by: Key, text: str) -> list[int]:
        keys = [each.subject.key(by) for each in self._find(review, by, text, 3)]
        for folder in review.folders if keys else ():
            keys += folder.keys_masked_as(by, text)
        return list(dict.fromkeys(keys))[:50]

    def _find(self, review: Review, by: Key, text: str, most: int) -> list[Payment]:
        return self._payments.find(review, by, text[:2000], most) if text else []

    def _page(self, name: str, query: Query, **values: Any) -> str:
        config, checks = self._status.partitions.config, list(checks_of(self._status))
        return render.page(name, "live", config=config, query=query, checks=checks, **values)

    def _group(self, query: Query) -> str:
        """The one that is chosen, or else the largest."""
        groups, chosen = self._status.groups, query.search.group
        return (
            max(groups, key=lambda n: groups[n].accepted, default="") if chosen is None else chosen
        )

    def _axes(self, given: Mapping[str, str]) -> list[str]:
        features = self._status.partitions.config.coordinates
        usual = {"across": (features or [""])[0], "up": (features[:2] or [""])[-1]}
        return [given[n] if given.get(n) in features else feature for n, feature in usual.items()]

    def _summaries(self, review: Review, query: Query) -> dict[str, str]:
        status, name = self._status, self._group(query)
        groups, counts = status.groups, status.counts
        group, is_all = groups.get(name), query.search.group is None
        now = int(max((each.stream_time for each in groups.values()), default=0) * SECOND)
        figures: dict[str, object] = {
            "payments checked": counts.accepted if is_all else group.accepted if group else 0,
            "in the queue": review.count(Query({"group": query["group"]}), per_record=True),
            "rows rejected": counts.rejected,
        }
        if now:
            figures["latest payment"] = iso_time(now)[:16].replace("T", " ")
        times, period = review.times(query)
        is_open_ended = not query["until"] and not query["entity"]
        end = (now or int(status.partitions.clock.now() * SECOND)) if is_open_ended else None
        return {
            "figures": render.part("figures", figures),
            "rate": render.part("rate", alert_rate(times, period, end), query),
            "top": render.part("top", group.slide.top[:_LISTED] if group and group.slide else ()),
            "drawn": render.part(
                "of_group", name if status.partitions.config.window.grouped else None
            ),
        }


def _around(history: list[Payment], own: Payment, reach: int = 4) -> list[Row]:
    """The rows of the entity's payments just before and after one."""
    places = [n for n, each in enumerate(history) if each.subject.sequence == own.subject.sequence]
    start = max(places[0] - reach, 0) if places else 0
    return [each.row for each in history[start : start + 2 * reach + 1]]
