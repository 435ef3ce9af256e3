"""A coordinator under a fleet of simulated agents, all on loopback. docs/scale.md has the results.

The coordinator is a real `hashfleet coordinator` process with default options. For comparison, a bare
server is measured first. It only passes each job to every stream, and collects no garbage. It has the same
agents, TLS, options and event loop.

- Agents all run in one process, on the real agent's stream and back-off code, each with its own TLS
  connection. Each reports every sensor of 8 devices every 10 s, and finishes a lease for each device every
  120 s. The coordinator asks the first 20 for a report every 2 s.
- Each device hashes one Quantus nonce every 10 s. Half of those hashes are proof shares. With worker names,
  each agent also finds a pool share every 10 s.
- Jobs come from a Quantus pool inside the benchmark. Delivery is timed from the pool's send to each agent's
  receipt, so it includes the time that one process takes to receive for all agents. The agents stop hashing
  and collecting garbage from a second before each job until it arrives, since real agents do both on their
  own hosts. Their reports go on.
- There is a gzipped scrape every 15 s. Every third job is sent 50 ms into a scrape.
- Each open page loads the first screen every 5 s.
- Under churn, each agent stays 200 s on average, and is replaced at once. Half leave with a last report and
  half with none. Half come back under their name; the rest are forgotten, and new agents enrol.
- A restart is timed from SIGTERM until the new process lists every device as mining.

A run fails if a job or a share goes missing, or a stream is lost. At 1,000 agents it also fails if it misses
a target in figures.py. Delivery and credit are judged before the churn. CPU and memory are judged before and
during it, and the worse figure counts.
"""
