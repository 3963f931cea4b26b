"""A rewritten source file may be kept as edits to the version before it.

No table changes. The revision keeps out older releases, which could neither read nor erase those.
"""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
