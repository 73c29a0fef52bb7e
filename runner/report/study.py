"""A sweep as its page compares it: the keys that tell jobs apart, the settings, and the metric that decides."""

import itertools
from collections.abc import Sequence
from functools import cached_property

from runner.config.sweep import LABEL
from runner.record.estimates import Setting, best_first, deciding_metric, grouped, having, settings_of
from runner.record.integrity import History, read_history
from runner.record.results import Row
from runner.record.sweep_folder import SweepFolder
from runner.record.tables import Tables, columns, sweep_tables
from runner.record.wording import shown
from runner.report.text import MEASURES, SPLITS, batch_size, short_key
from runner.tasks.metrics import is_higher_better, leading_keys, metrics_in


class Study:
    def __init__(self, sweep: SweepFolder, tables: Tables | None = None) -> None:
        self.sweep = sweep
        self.tables = tables = tables or sweep_tables(sweep)
        self.jobs = {row["job"]: sweep.job(row["job"]) for row in tables.results}
        self.searches = [search for _, search, _ in sweep.searches()]
        self.rows: list[Row] = [row | {"batch": batch_size(self.jobs[row["job"]][1])} for row in tables.results]
        varied = [key for key in tables.keys if len(grouped(self.rows, [key])) > 1] or tables.keys
        self.keys = varied if self.searches else _joining_cases(self.rows, varied)
        self.factors = [key for key in self.keys if key != "seed"]
        self.done = having(self.rows)
        self.settings = settings_of(self.rows, self.keys)
        self.has_seeds = any(len({row.get("seed") for row in setting.rows}) > 1 for setting in self.settings)
        self.batches = {row["batch"] for row in self.done} - {None}
        self._histories: dict[int, History] = {}

    @cached_property
    def metric(self) -> str | None:
        """To pick a search's best trial by a test figure would be to tune on that split."""
        if self.searches:
            return next((search.metric for search in self.searches if having(self.rows, search.metric)), None)
        metric = deciding_metric(self.rows)
        return "examples_per_s" if metric == "median_ms" and len(self.batches) > 1 else metric

    @cached_property
    def ranked(self) -> list[Setting]:
        """The best first."""
        if not self.metric:
            return []
        return best_first(self.settings, self.metric)[:: 1 if self.maximizes == is_higher_better(self.metric) else -1]

    @cached_property
    def maximizes(self) -> bool:
        """A search may ask for either direction."""
        asked = (search.maximize for search in self.searches if search.metric == self.metric)
        return next(asked, is_higher_better(self.metric or ""))

    @cached_property
    def columns(self) -> list[str]:
        """The metrics that some job has, the most telling first."""
        measured = [key for key in MEASURES if any(row.get(key) for row in self.done)]
        needless = {"batch", "examples_per_s"} if len(self.batches) < 2 else set()
        needless |= {"kept_epoch"} if all(row.get("kept_epoch") == row.get("epochs") for row in self.done) else set()
        measured = [key for key in measured if key not in needless]
        times = [key for key in measured if key.endswith(("_ms", "_s", "batch"))]
        others = [split + metric.name for metric in metrics_in(columns(self.done)) for split in SPLITS]
        ordered = [self.metric, *leading_keys(self.done, "test_", "val_", "train_"), *times, *others, *measured]
        return [key for key in dict.fromkeys(ordered) if key and having(self.done, key)]

    def history(self, job: int) -> History:
        if job not in self._histories:
            self._histories[job] = read_history(*self.jobs[job])
        return self._histories[job]

    def path_of(self, job: int) -> str:
        """From beside the sweep's folder."""
        return f"{self.sweep.path.name}/{self.jobs[job][0].name}"

    def timed_on(self, metric: str) -> str:
        """Words to follow the name of a time."""
        if not metric.endswith("_ms") or not self.batches:
            return ""
        return f" for a batch of {shown(min(self.batches))}" if len(self.batches) == 1 else " for each job's own batch"


def _joining_cases(rows: Sequence[Row], keys: Sequence[str]) -> list[str]:
    """Keys that do not take every combination with each other came from `cases`. They become one, in `rows` too."""
    known = [row for row in rows if row["status"] != "damaged"]
    counts = {key: len(grouped(known, [key])) for key in keys if key != "seed"}
    pairs = itertools.combinations(counts, 2)
    tied = {key for a, b in pairs if len(grouped(known, [a, b])) < counts[a] * counts[b] for key in (a, b)}
    if not tied:
        return list(keys)
    members = [key for key in keys if key in tied or key == LABEL]
    owners = {key.rpartition(".")[0] for key in members}
    shared = f"{owners.pop()}." if len(owners) == 1 else ""  # One layer's name need stand only once.
    for row in rows:
        name = Setting({key.removeprefix(shared): row[key] for key in members}, []).name
        row[LABEL] = f"{short_key(shared[:-1])}: {name}" if shared[:-1] else name
    return [LABEL, *(key for key in keys if key not in members)]
