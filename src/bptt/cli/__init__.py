"""The command line: it parses, calls and prints. Commands import heavy libraries only when run."""

import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from bptt.cli import evaluate, explain, export, forecast, inspect, predict, sequences, text
from bptt.cli.console import USER_ERRORS, note, use_utf8, wording_of

app = App(
    name="bptt",
    help="Recurrent networks, trained by hand-derived backpropagation through time.",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)
train = App(name="train", help="Train a model on your files.")

app.command(text.demo)
app.command(train)
train.command(text.train_text, name="text")
train.command(forecast.train_forecast, name="forecast")
train.command(sequences.train_classify, name="classify")
train.command(sequences.train_regress, name="regress")
train.command(sequences.train_tag, name="tag")
app.command(text.sample)
app.command(predict.predict)
app.command(evaluate.evaluate, name="eval")
app.command(inspect.inspect)
app.command(explain.explain)
app.command(export.export)


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake ends with one message and a non-zero status, not a traceback."""
    use_utf8()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except CycloptsError as error:
        note(f"Error: {error} See --help.")
        sys.exit(2)
    except USER_ERRORS as error:
        note(f"Error: {wording_of(error)}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
