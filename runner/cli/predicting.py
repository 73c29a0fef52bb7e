"""`predict`."""

import argparse
from collections.abc import Sequence
from os.path import lexists

from runner.cli.options import add_allow_import, folder_argument
from runner.cli.running import carry_out, show_folder
from runner.config.overrides import parse_override
from runner.errors import ConfigError
from runner.job.predicting import prediction_job
from runner.job.single import Run
from runner.layers.registry import imports_allowed
from runner.record.stored_model import StoredModel
from runner.runtime.job_cache import JobCache


def predict(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Run a run's model on other input, with its own layers, weights, preprocessing and class names."""
    parser.add_argument("run", type=folder_argument, help="a run's folder, or latest")
    parser.add_argument("source", help="anything that input.source takes, such as a photo or a folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    add_allow_import(parser)
    options, cache = parser.parse_intermixed_args(arguments), JobCache()
    if second := next(filter(lexists, options.overrides), None):
        raise ConfigError(f"{second}: predict takes one source; name a folder, or put a glob in quotes: '*.jpg'")
    source = options.source if lexists(options.source) else options.source.removeprefix("input.source=")
    overrides = list(map(parse_override, [f"input.source={source}", *options.overrides]))
    with imports_allowed(options.allow_import):
        job = prediction_job(StoredModel(options.run), overrides, cache)
    show_folder(carry_out(Run(job, cache))[0])
    return 0
