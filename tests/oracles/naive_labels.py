"""Labels and the model's inputs, one record at a time. Nothing here imports the product."""

import math

DAY = 86_400


def follow(ids, clocks, labels, horizon, retained):
    """Apply (seconds, id, verdict) labels, which all arrive before the first record.

    Returns the frauds that each record arrives to, and each match as (record, verdict, standing).
    """
    due = sorted(labels, key=lambda label: label[0])
    standing, early, frauds, matches = {}, [], [], []

    def apply(number, time, verdict):
        if time >= standing.get(number, (-math.inf,))[0]:
            standing[number] = time, verdict
        matches.append((number, verdict, standing[number][1]))

    for arrived, (own_id, now) in enumerate(zip(ids, clocks, strict=True)):
        while due and due[0][0] <= now:
            time, wanted, verdict = label = due.pop(0)
            named = [number for number in range(arrived) if ids[number] == wanted][-1:]
            if named and named[0] >= arrived - retained and clocks[named[0]] >= time - horizon:
                apply(named[0], time, verdict)
            else:
                early.append(label)
        frauds.append({number for number, (_, verdict) in standing.items() if verdict == "fraud"})
        for time, wanted, verdict in early:
            if wanted == own_id and time >= now - horizon:
                apply(arrived, time, verdict)
        early = [label for label in early if label[1] != own_id]
    return frauds, matches


def fraud_record(keys, clocks, amounts, number, frauds, span, retained):
    """What one record's key is known for, as far back as `span` seconds."""
    now, key = clocks[number], keys[number]
    recent = range(max(0, number - retained), number + 1)
    own = [n for n in recent if keys[n] == key and clocks[n] >= now - span]
    if not key:
        return {}
    places = [place for place, n in enumerate(own[:-1]) if n in frauds]
    facts = {"frauds": len(places)} | ({"last_amount": amounts[own[-2]]} if own[:-1] else {})
    if not places:
        return facts
    first, last = places[0], places[-1]

    def age(place):
        return (now - clocks[own[place]]) / DAY

    facts |= {
        "newest_fraud_age": age(last),
        "newest_fraud_amount": amounts[own[last]],
        "oldest_fraud_age": age(first),
        "age_after_frauds": age(last + 1),
        "age_before_frauds": age(first - 1) if first else math.nan,
        "records_after_frauds": len(own) - 1 - last,
        "fraud_share_between": len(places) / (last - first + 1),
        "fraud_share_since": len(places) / (len(own) - 1 - first),
    }
    if facts["fraud_share_between"] < 0.05:
        facts |= dict.fromkeys(["frauds", "oldest_fraud_age", "age_before_frauds"], math.nan)
    return facts


def habits(keys, times, amounts, span, retained):
    """Each record against its key's earlier ones. The times must not go back."""
    rows, earlier = [], {}
    for number, (key, time, amount) in enumerate(zip(keys, times, amounts, strict=True)):
        own = earlier.setdefault(key, []) if key else []
        mean = sum(entered for *_, entered, _ in own) / len(own) if own else math.nan
        gap = min(time - own[-1][0], 30 * DAY) if own else 30 * DAY
        own.append((time, amount, amount / mean, min(amount, 5 * mean) if own else amount, number))
        own = [each for each in own if each[0] >= time - span and each[4] >= number - retained][
            -200:
        ]
        row = {"amount_over_mean": amount / mean, "mean": mean, "seconds_since_last": gap}
        for name, length in [("1h", 3600), ("1d", DAY), ("7d", 7 * DAY)]:
            recent = [each[1] for each in own if each[0] > time - length]
            row |= {f"count_{name}": len(recent), f"sum_{name}": sum(recent)}
            row[f"mean_{name}_over_mean"] = sum(recent) / len(recent) / mean
        for days in (2, 14):
            row[f"odd_{days}d"] = sum(each[0] > time - days * DAY and each[2] >= 3 for each in own)
        rows.append(row)
    return rows
