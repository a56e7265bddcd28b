"""What an agent is: the keys of its file and its instructions."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from wakeful.memory.spec import MemorySpec
from wakeful.names import check_name
from wakeful.policy.spec import PolicySpec
from wakeful.spec import Count, Many, Spec
from wakeful.triggers.spec import TriggerSpec

MEMORY_TOOLS = ("remember", "recall")
"""Every agent has these without listing them."""

LISTED_BUILT_INS = ("sleep", "wait_for", "ask_human")
"""A model agent has these if its `tools` lists them."""

DELEGATE = "delegate"
"""A model agent has this if it has `delegates`."""

BUILT_INS = (*MEMORY_TOOLS, *LISTED_BUILT_INS, DELEGATE)

OPTIONAL_BUILT_INS = (
    "publish_event",
    "schedule_wakeup",
    "list_wakeups",
    "cancel_wakeup",
    "edit_block",
    "note_decision",
    "flag_conflict",
)
"""Any agent may list these. A project's tool of the same name wins, so adding one breaks nobody."""


class BudgetSpec(Spec):
    max_steps: Count = 100
    """How many times one run may call its model."""


class Agent(Spec):
    """An agent's definition, as read from its file or declared in code."""

    name: Annotated[str, AfterValidator(lambda name: check_name("agent", name))]
    instructions: str = ""
    description: str = ""
    model: str | None = None
    fallback: Many[str] = ()
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    workflow: str | None = None
    tools: Many[str] = ()
    delegates: Many[str] = ()
    triggers: Many[TriggerSpec] = ()
    policy: PolicySpec = PolicySpec()
    memory: MemorySpec = MemorySpec()
    budget: BudgetSpec = BudgetSpec()
    concurrency: Count | None = None
    priority: Annotated[int, Field(ge=-1000, le=1000, strict=True)] = 0
    max_wakeups: Annotated[int, Field(gt=0, le=10_000, strict=True)] = 100

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.workflow is not None:
            for key in ("model", "fallback", "settings", "delegates", "budget"):
                if getattr(self, key) not in (None, (), {}, BudgetSpec()):
                    raise ValueError(f'"{key}" is for a model agent, and this one has "workflow"')
            if self.memory.blocks or self.memory.auto_load:
                raise ValueError(
                    '"blocks" and "auto_load" are for a model; a workflow has ctx.memory'
                )
            if self.memory.extract and not self.memory.extract.model:
                raise ValueError('a workflow has no model, so "extract" must name one')
        return self
