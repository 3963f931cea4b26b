"""A revision that only the tests know. In SQLite it rebuilds the table, which drops its guards."""

import sqlalchemy as sa
from alembic import op

revision = "9000"
down_revision = "0002"


def upgrade():
    sqlite = op.get_bind().dialect.name == "sqlite"
    with op.batch_alter_table(
        "events",
        recreate="always" if sqlite else "never",
        table_kwargs={"sqlite_with_rowid": False},
    ) as events:
        events.add_column(sa.Column("added", sa.Integer))
    op.create_table("upgrades", sa.Column("id", sa.Integer, primary_key=True))
