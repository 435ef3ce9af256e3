"""Messages about problems, blocks and profit, and the heartbeat.

`decisions` says what to send and when, and `messages` words it. Neither does I/O. `controller` runs them on
the leader, and `store` keeps their state. `delivery` reaches the targets, through `apprise_child`.
"""
