"""What the pages and the JSON API may use of the coordinator."""

from dataclasses import dataclass

from hashfleet_coordinator.archives.invitations import Invitations
from hashfleet_coordinator.auth.sign_ins import SignIns
from hashfleet_coordinator.auth.tokens import TokenStore
from hashfleet_coordinator.benchmarks.routing import Router
from hashfleet_coordinator.config.steering import Steering
from hashfleet_coordinator.queries.earnings import EarningsQueries
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.history import HistoryQueries


@dataclass(frozen=True, slots=True)
class Backend:
    queries: FleetQueries
    history: HistoryQueries
    earnings: EarningsQueries
    steering: Steering
    tokens: TokenStore
    sign_ins: SignIns
    invitations: Invitations
    router: Router
