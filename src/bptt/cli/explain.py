"""`bptt explain`."""

from bptt.cli.console import say


def explain(
    *, steps: int = 4, hidden: int = 3, inputs: int = 2, classes: int = 2, seed: int = 0
) -> None:
    """Work through one gradient of a tiny network, with real numbers.

    Parameters
    ----------
    steps
        The length of the sequence. The default is 4.
    hidden
        The number of hidden units. The default is 3.
    inputs
        The size of each step's input. The default is 2.
    classes
        How many classes the network chooses among. The default is 2.
    seed
        Another seed gives other weights, inputs and targets.
    """
    from bptt.insight.explain import explain

    say(explain(steps, hidden, inputs, classes, seed))
