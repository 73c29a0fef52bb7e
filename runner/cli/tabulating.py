"""`table`."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from runner.cli.markup import latex_table, latex_text, markdown_table, markdown_text
from runner.cli.options import add_folders, add_where, comma_separated
from runner.config.sweep import LABEL
from runner.errors import ConfigError, offer
from runner.record.estimates import Estimate, Setting, deciding_metric, having
from runner.record.spreadsheet import csv_text
from runner.record.study import baselines, pooled_settings
from runner.record.tables import columns
from runner.record.wording import shown
from runner.report.text import title

_MOST_DECIMALS = 12


class _Line(NamedTuple):
    setting: Setting
    baseline: Setting | None

    def difference(self, metric: str) -> Estimate | None:
        is_compared = self.baseline is not None and self.baseline is not self.setting
        return self.setting.difference(self.baseline, metric) if self.baseline and is_compared else None

    def count(self, metrics: Sequence[str]) -> int:
        return max(len(self.setting.by_seed(metric)) for metric in metrics)


class _Markup(NamedTuple):
    text: Callable[[str], str]
    number: Callable[[str], str]
    table: Callable[[Sequence[Sequence[str]], int], str]
    note: str  # What comes before the sentence that explains the figures.


_MARKUPS = {
    "markdown": _Markup(markdown_text, str, markdown_table, "\n"),
    "latex": _Markup(latex_text, lambda text: "${}$".format(text.replace("±", r"\pm")), latex_table, "% "),
}


def tabulate(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Print a row for each setting: its mean over seeds with a 95% interval, and its difference from a baseline."""
    options = _read_options(parser, arguments)
    settings = pooled_settings(options.folders, options.where)
    metrics = _metrics(settings, options.metric)
    compared_with = baselines(settings, options.baseline) if options.baseline else [None] * len(settings)
    lines = list(map(_Line, settings, compared_with))
    if options.format == "csv":
        text = csv_text(_csv_rows(lines, metrics, bool(options.baseline)))
    else:
        text = _marked_up(_MARKUPS[options.format], lines, metrics, bool(options.baseline), options.decimals)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))  # These files are UTF-8 in any locale.
    return 0


def _read_options(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    add_folders(parser)
    parser.add_argument("--format", choices=[*_MARKUPS, "csv"], default="markdown", help="(markdown)")
    explanation = "the setting to subtract, seed by seed: a label, a value, or KEY=VALUE"
    parser.add_argument("--baseline", action="append", metavar="SETTING", help=explanation)
    explanation = "columns of results.csv (the leading metric on the test split, or else median_ms)"
    parser.add_argument("--metric", action="extend", type=comma_separated, metavar="A,B", help=explanation)
    add_where(parser)
    explanation = "digits after the point (enough for four significant ones); CSV keeps them all"
    parser.add_argument("--decimals", type=int, choices=range(_MOST_DECIMALS + 1), metavar="N", help=explanation)
    return parser.parse_intermixed_args(arguments)


def _metrics(settings: Sequence[Setting], chosen: Sequence[str] | None) -> list[str]:
    rows = [row for setting in settings for row in setting.rows]
    metrics = chosen or [deciding_metric(rows) or "output_mean"]
    if missing := next((metric for metric in metrics if not having(rows, metric)), None):
        numeric = (key for key in columns(rows) if "." not in key and having(rows, key))
        raise ConfigError(f"--metric: no completed run has a number for {missing}; {offer(missing, numeric)}")
    return list(dict.fromkeys(metrics))


def _csv_rows(lines: Sequence[_Line], metrics: Sequence[str], has_baseline: bool) -> Iterator[list[Any]]:
    ends = ["mean", "low", "high", *["difference", "difference_low", "difference_high", "pairs"] * has_baseline]
    yield [*lines[0].setting.values, "n", *(f"{metric}_{end}" for metric in metrics for end in ends)]
    for line in lines:
        row = [*line.setting.values.values(), line.count(metrics)]
        for metric in metrics:
            row += (line.setting.estimate(metric) or [None] * 3)[:3]
            row += (line.difference(metric) or [None] * 4) if has_baseline else []
        yield row


def _marked_up(
    markup: _Markup, lines: Sequence[_Line], metrics: Sequence[str], has_baseline: bool, decimals: int | None
) -> str:
    keys, counts = list(lines[0].setting.values), [line.count(metrics) for line in lines]
    headings = ["setting" if key == LABEL else key.removeprefix("set.") for key in keys]
    table = [
        list(map(markup.text, [heading, *(_value_text(line.setting.values[key]) for line in lines)]))
        for heading, key in zip(headings, keys, strict=True)
    ]
    table.append(["n", *map(str, counts)])
    for metric in metrics:
        means = [line.setting.estimate(metric) for line in lines]
        digits = _decimals(means) if decimals is None else decimals
        cells = (_figure(markup, found, n, digits) for found, n in zip(means, counts, strict=True))
        table.append([markup.text(title(metric)), *cells])
        if has_baseline:
            cells = (
                "baseline"
                if line.baseline is line.setting
                else _figure(markup, line.difference(metric), n, digits, "+")
                for line, n in zip(lines, counts, strict=True)
            )
            table.append(["difference", *cells])
    note = "Means over n seeds, with 95% intervals from Student's t."
    note += " Differences from the baseline are paired by seed." * has_baseline
    return f"{markup.table(list(zip(*table, strict=True)), len(keys))}\n{markup.note}{note}\n"


def _value_text(value: Any) -> str:
    """With all of a number's digits: two settings must not look alike."""
    return "default" if value is None else str(value) if type(value) in (int, float) else shown(value)


def _decimals(means: Sequence[Estimate | None]) -> int:
    """Enough for four digits of the largest mean and two of the smallest. None for counts."""
    if all(found.mean.is_integer() and not found.margin and abs(found.mean) != 1 for found in means if found):
        return 0
    powers = [math.floor(math.log10(abs(found.mean))) for found in means if found and found.mean] or [0]
    return min(max(3 - max(powers), 1 - min(powers), 0), _MOST_DECIMALS)


def _figure(markup: _Markup, found: Estimate | None, n: int, decimals: int, sign: str = "") -> str:
    """It says its own n where that is not the row's."""
    if found is None:
        return ""
    text = f"{found.mean:{sign}z.{decimals}f}"
    text += f" ± {found.margin:.{decimals}f}" if found.margin or (found.margin == 0 and decimals) else ""
    return markup.number(text) + (f" (n = {found.n})" if found.n != n else "")
