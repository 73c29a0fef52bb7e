"""Reading the command line, and turning every ending into an exit code."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import runner
from runner.cli.options import add_config_dirs
from runner.cli.text import printable, program
from runner.errors import ConfigError, RunError, offer
from runner.startup import lasting_objects

_USAGE = """\
%(prog)s [options] +experiment=NAME [KEY=VALUE ...]
       %(prog)s COMMAND ..."""
_HELP = """\
commands (each has --help):
  list                  the experiments and stacks that can be chosen
  ls [DIR]              runs and sweeps, newest first
  predict RUN SOURCE    run a trained model on other input
  rerun RUN [KEY=VALUE] repeat a run, and say whether its output is the same
  resume DIR [KEY=A,B]  finish an interrupted sweep or training run, or add values to a sweep
  compare DIR...        settings, outputs and timings side by side
  table DIR...          means over seeds and paired differences, as Markdown, LaTeX or CSV
  report DIR            write report.html
  export RUN            write the stack and its weights as ONNX
  import MODEL.onnx     write an ONNX model as a stack and an experiment
  schema                print the JSON Schema of experiment files
  As a RUN, a DIR or weights, latest stands for the newest run or sweep.

keys:
  input.source=FILE     also input.gray, resize, crop, limit, batch_size, layout, mean, std
  set.SELECTOR.FIELD=V  overwrite a field in every layer of that type or name
  stack=NAME            take the layers from configs/stack/NAME.yaml
  train.epochs=N        also train.lr, optimizer, batch_size, schedule, augment, patience
  and weights, seed, device, dtype, precision, lowering, deterministic, cache, check, timing.*,
  save.*, vars.*, track, launcher, workers, out. --cfg job shows them all with their values.

examples:
  %(prog)s +experiment=textbook
  %(prog)s +experiment=edges input.source=photo.jpg
  %(prog)s -m +experiment=edges +set.conv.mode=valid,same,full +set.pool.kind=max,avg,l2

exit codes: 0 done, 1 a run failed or differs, 2 bad config or input, 130 interrupted"""
# The module and function of each command. The function takes a parser to add its options to, and the arguments.
_COMMANDS = {
    "list": "listing.list_configs",
    "ls": "browsing.list_runs",
    "predict": "predicting.predict",
    "rerun": "repeating.rerun",
    "resume": "repeating.resume",
    "compare": "comparing.compare_runs",
    "table": "tabulating.tabulate",
    "report": "reporting.report",
    "export": "exporting.export",
    "import": "importing.import_model",
    "schema": "exporting.schema",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see {self.prog} --help")


def executable() -> int:
    """The `convrunner` command. Like `python -m runner`, it finds users' modules in the working folder."""
    if not sys.flags.safe_path:
        sys.path.insert(0, str(Path.cwd()))
    return main(sys.argv[1:])


def main(arguments: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a scheduler's kill is recorded, like Ctrl-C.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = _dispatch(arguments)
        sys.stdout.flush()
        return code
    except ConfigError as error:
        return _fail(str(error), 2)
    except RunError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, MemoryError) as error:
        return _fail(f"{type(error).__name__}: {error}", 1)


def _fail(message: str, code: int) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return code


def _dispatch(arguments: Sequence[str]) -> int:
    command = arguments[0] if arguments else "--help"
    if command in _COMMANDS:
        module, _, function = _COMMANDS[command].partition(".")
        handle = getattr(importlib.import_module(f"runner.cli.{module}"), function)
        return int(handle(_Parser(f"{program()} {command}", description=handle.__doc__), arguments[1:]))
    if command.isidentifier():
        raise ConfigError(f"{command} is not a command; {offer(command, _COMMANDS)}; or write +experiment={command}")
    options = _run_parser().parse_intermixed_args(arguments or [command])
    if options.multirun and not (options.dry_run or options.cfg):
        from runner.sweep.process import start_spare

        start_spare()
    with lasting_objects():
        from runner.cli.running import run_experiment

    return run_experiment(options)


def _run_parser() -> argparse.ArgumentParser:
    parser = _Parser(program(), _USAGE, runner.__doc__, _HELP, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values such as a,b,c or range(5)")
    add_config_dirs(parser)
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the resolved config, and stop")
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's habit; --cfg always does.
    parser.add_argument("--dry-run", action="store_true", help="validate, print the shapes or the jobs, and stop")
    parser.add_argument("--version", action="version", version=f"convrunner {runner.__version__}")
    return parser
