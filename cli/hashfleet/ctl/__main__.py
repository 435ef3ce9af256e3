"""Starts `coordinatorctl`."""

from hashfleet import quick_start_and_exit


def run() -> None:
    with quick_start_and_exit():
        from hashfleet.ctl import main
    main.run()


if __name__ == "__main__":
    run()
