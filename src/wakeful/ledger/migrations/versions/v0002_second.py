"""List which approvals are asked for because of taint.

The format also has events and fields that format 1 lacks. A release that does not know them would
act without them, so it must refuse the database.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("wakeful_effects", sa.Column("taint_agents", sa.Text))
