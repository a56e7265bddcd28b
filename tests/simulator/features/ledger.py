"""What holds of the log whatever the workload: who may decide, and what the tables say."""

from tests.simulator.feature import Feature

HOLDER = "only the holder of the latest claim decides"

# Outcomes, inputs and cancels are facts, which anyone may add.
DECISIONS = (
    "run.started",
    "run.parked",
    "effect.requested",
    "effect.started",
    "effect.checking",
    "effect.waiting",
    "approval.requested",
    "trigger.advanced",
    "topic.delivered",
)


def _is_a_persons_doing(ended):
    return ended.status == "cancelled" or ended.code == "agent_removed"


class Ledger(Feature):
    expected = ("a worker recorded an outcome after losing its claim", "a run changed workers")

    def __init__(self, sim):
        super().__init__(sim)
        self._deciders = {}

    def on_entry(self, entry):
        kind, actor = entry.data.type, entry.event.actor
        if kind in DECISIONS or (kind == "run.ended" and not _is_a_persons_doing(entry.data)):
            detail = (
                f"{actor} wrote {kind} in {entry.stream}, which {entry.holder or 'nobody'} held"
            )
            self.require(actor == entry.holder, HOLDER, detail)
        if entry.is_intent:
            if self._deciders.get(entry.run.id, actor) != actor:
                self.sim.count("a run changed workers")
            self._deciders[entry.run.id] = actor
        elif kind == "effect.settled" and "ref" in entry.effect.arguments:
            own = any(intent.actor == actor for intent in entry.effect.intents())
            if own and actor != entry.holder:
                self.sim.count("a worker recorded an outcome after losing its claim")

    async def check(self):
        audit = await self.sim.cluster.insist(lambda runtime: runtime.verify())
        self.require(audit.ok, "projections equal the fold", audit.faults)
        seen = len(self.history.entries)
        self.require(0 < audit.events <= seen, "the simulator sees every event", audit)
