"""Starts `coordinatorctl`."""

import gc


def run() -> None:
    # Imports create almost no garbage, yet collecting during them takes a fifth of the start-up time.
    gc.disable()
    from hashfleet.ctl import main

    gc.freeze()
    gc.enable()
    main.run()


if __name__ == "__main__":
    run()
