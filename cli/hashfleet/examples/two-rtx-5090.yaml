# A workstation with two RTX 5090s that also serves other GPU work.
# The power limit needs an agent that runs as root with --allow-tuning.
profiles:
  rtx-5090:
    match: {model: "*RTX 5090*"}
    priority: 10
    power_limit_w: 400          # the lowest that these cards accept
    temperature_target_c: 72
    pause_temperature_c: 85
    resume_temperature_c: 72
    yield_to_other_work: true   # stop, and free the card's memory, when another program uses it
    yield_quiet_time: 2m
    # With a model server that stays loaded, yield only while it is busy:
    # yield_utilization_percent: 10

# To hold the pair to 800 W whatever a later profile says, name the host here:
# budgets:
#   workstation:
#     match: {agent: workstation}
#     watts: 800
