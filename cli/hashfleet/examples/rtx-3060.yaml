# An RTX 3060 held to 130 W, which idles through a weekday evening tariff.
# The power limit and the fan need an agent that runs as root with --allow-tuning.
profiles:
  rtx-3060:
    match: {model: "*RTX 3060"}   # with no * at the end, this leaves out the 3060 Ti
    priority: 10
    power_limit_w: 130
    temperature_target_c: 68
    pause_temperature_c: 83
    resume_temperature_c: 70
  rtx-3060-evenings:
    match:
      model: "*RTX 3060"
      when: {days: mon-fri, hours: "16:00-21:00", zone: Europe/Berlin}
    priority: 20
    enabled: false
