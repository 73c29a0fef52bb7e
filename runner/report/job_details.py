"""What opens behind a row of a sweep's jobs. It is data that the page's script draws: pictures would be too heavy."""

from typing import Any

import numpy as np

from runner.config.overrides import spell_overrides
from runner.record.integrity import History
from runner.record.wording import is_number
from runner.report.commands import on_run
from runner.report.run_charts import curves_of
from runner.report.study import Study
from runner.report.text import label

_MOST_EPOCHS, _MOST_CLASSES = 60, 20


def job_details(study: Study, job: int) -> dict[str, Any]:
    (_, record), path = study.jobs[job], study.path_of(job)
    metrics, has_record = record["metrics"], record["started"] is not None
    return {
        "settings": spell_overrides(record["swept"]),
        "commands": [on_run(name, path, record) for name in ("rerun", "report") if has_record],
        **_curves(study.history(job), metrics.get("kept_epoch")),
        "confusion": _confusion(metrics["confusion_matrix"], metrics["classes"])
        if "confusion_matrix" in metrics
        else None,
    }


def _curves(history: History, kept: int | None) -> dict[str, Any]:
    """Evenly spread epochs, with the first, the last and the kept one."""
    spread = set(np.linspace(1, len(history), _MOST_EPOCHS).round().tolist())
    lines = [line for line in history if line["epoch"] in spread or line["epoch"] == kept]
    curves = {
        metric.title: {
            split: [float(f"{v:.4g}") if is_number(v) else None for v in values] for split, values in by_split.items()
        }
        for metric, by_split in curves_of(lines)
    }
    return {"epochs": [line["epoch"] for line in lines], "kept": kept, "curves": curves}


def _confusion(matrix: list[list[int]], classes: list[str]) -> dict[str, Any]:
    """Of many classes, those in the most mistakes."""
    counts = np.array(matrix)
    mistakes = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    chosen = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    return {
        "classes": [label(classes[index], 24) for index in chosen],
        "counts": counts[np.ix_(chosen, chosen)].tolist(),
        "totals": counts.sum(1)[chosen].tolist(),
        "of": len(counts),
    }
