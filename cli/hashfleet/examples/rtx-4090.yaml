# An RTX 4090 held to 250 W.
# The power limit and the fan need an agent that runs as root with --allow-tuning.
profiles:
  rtx-4090:
    match: {model: "*RTX 4090*"}
    priority: 10
    power_limit_w: 250
    temperature_target_c: 70
    pause_temperature_c: 83
    resume_temperature_c: 70
    # Each card has its own limit, so try an offset with `apply --canary`, or let `tune` find one:
    # core_offset_mhz: 150
