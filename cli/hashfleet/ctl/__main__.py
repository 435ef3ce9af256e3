"""Starts `coordinatorctl`."""

import gc


def run() -> None:
    # Imports make next to no garbage, and looking for it among them takes a fifth of the start-up time.
    gc.disable()
    from hashfleet.ctl import main

    gc.freeze()
    gc.enable()
    main.run()


if __name__ == "__main__":
    run()
