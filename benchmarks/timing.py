"""Times rivals in turns, so that a busy moment of the machine does not favour one of them."""

import time


def best_seconds(rivals, rounds, pause=0.0):
    """The shortest run of each function in `rivals`, after one run that is not timed."""
    times = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, function in rivals.items():
            time.sleep(pause)  # lets the previous rival's worker threads stop spinning
            started = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - started)
    return {name: min(seconds[1:]) for name, seconds in times.items()}


def print_row(*cells):
    """One row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
