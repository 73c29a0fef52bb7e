"""What a sweep found, in words: which setting won, by how much, and whether the seeds can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.record.estimates import Estimate, Setting, having
from runner.report.commands import command
from runner.report.study import Study
from runner.report.text import bounds, gap, score, title

_ENOUGH_SEEDS = 5


@dataclass
class Answer:
    headline: str
    details: list[str] = field(default_factory=list)
    is_clear: bool = False
    more_seeds: str | None = None  # The command that adds them.


def answer(study: Study) -> Answer | None:
    if not (metric := study.metric) or not study.ranked:
        return None
    best, *others = study.ranked
    found = best.estimate(metric)
    assert found
    what = title(metric, with_unit=False) + study.timed_on(metric)
    value = score(metric, found.mean) + f", as the mean over {found.n} seeds" * (found.n > 1)
    if others:
        extreme, sign = ("highest", 1) if study.maximizes else ("lowest", -1)
        close = [other for other in others if not _is_beaten(best.difference(other, metric), sign)]
        details = [_lead(metric, sign, best, others[0]), _verdict(study, close)]
        headline = f"{best.name} has the {extreme} {what}: {value}."
        result = Answer(headline, details, not close, _more_seeds(study) if close else None)
    else:
        spread = f" (95% interval {_span(metric, found)})" if found.margin else ""
        result = Answer(f"The {what} is {value}{spread}.")
        result.details += [f"Only {best.name} has a result."] * (len(study.settings) > 1)
    if missing := len(study.rows) - len(having(study.rows, metric)):
        result.details.append(f"This leaves out {missing:,} of {len(study.rows):,} jobs, which have no such figure.")
    return result


def _lead(metric: str, sign: int, best: Setting, second: Setting) -> str:
    """`sign` is 1 if more is better, and else -1."""
    lead = best.difference(second, metric)
    ours, theirs = best.estimate(metric), second.estimate(metric)
    assert ours and theirs
    if ours.mean == theirs.mean:
        return f"It ties with {second.name}."
    if not lead or lead.low is None or lead.high is None:
        return f"It is {gap(metric, abs(ours.mean - theirs.mean))} ahead of {second.name}."
    low, high = (gap(metric, end) for end in sorted([sign * lead.low, sign * lead.high]))
    interval = f"95% interval {low.removesuffix(' points')} to {high}, paired over {lead.n} seeds"
    if sign * lead.mean < 0:
        return f"On the seeds that both have, {second.name} leads by {gap(metric, abs(lead.mean))}."
    return f"It is {gap(metric, abs(lead.mean))} ahead of {second.name} ({interval})."


def _verdict(study: Study, close: Sequence[Setting]) -> str:
    """`close` are the settings that the first is not shown to beat."""
    if not study.has_seeds:
        return "Each setting ran with one seed, so chance alone may explain this."
    if not close:
        return f"The seeds tell it from {'every other setting' if study.ranked[2:] else 'that setting'}."
    more = f", or from {len(close) - 2:,} more" * bool(close[2:])
    return f"The seeds cannot tell it from {' or from '.join(other.name for other in close[:2])}{more}."


def _more_seeds(study: Study) -> str | None:
    if study.searches:
        return None
    count = max(2 * len({row.get("seed") for row in study.rows}), _ENOUGH_SEEDS)
    return command("resume", study.sweep.path.name, f"seed=range({count})")


def _is_beaten(lead: Estimate | None, sign: int) -> bool:
    return bool(lead and lead.excludes_zero and sign * lead.mean > 0)


def _span(metric: str, found: Estimate) -> str:
    least, most = bounds(metric)
    return " to ".join(score(metric, min(max(end, least), most)) for end in (found.low, found.high) if end is not None)
