"""The stream kinds, facets and reactions that triggers add to the ledger."""

from typing import Any

from wakeful.ledger.streams import Facet, Kind
from wakeful.triggers import endings
from wakeful.triggers.state import TRIGGER
from wakeful.triggers.wakeups import WAKEUPS

KINDS: tuple[Kind[Any], ...] = (TRIGGER, WAKEUPS)
FACETS: tuple[Facet[Any], ...] = ()
REACTIONS = endings.REACTIONS
