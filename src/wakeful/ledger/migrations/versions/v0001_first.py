"""The first format."""

from alembic import op

from wakeful.ledger.schema import fact_words, metadata

revision = "0001"
down_revision = None

_SQLITE = (
    *(
        f"""CREATE TRIGGER wakeful_events_no_{verb.lower()} BEFORE {verb} ON wakeful_events
        BEGIN SELECT raise(ABORT, 'events cannot be changed or deleted'); END"""
        for verb in ("UPDATE", "DELETE")
    ),
    """CREATE TRIGGER wakeful_blobs_follow_content AFTER DELETE ON wakeful_contents
    WHEN old.blob IS NOT NULL BEGIN
        DELETE FROM wakeful_blobs
        WHERE fleet = (SELECT fleet FROM wakeful_streams WHERE id = old.stream)
        AND digest = old.blob AND NOT EXISTS (SELECT 1 FROM wakeful_contents WHERE blob = old.blob);
    END""",
    # FTS5 finds rows by one integer, which has to be declared or VACUUM may change it.
    """CREATE TABLE wakeful_fact_words (
        id INTEGER PRIMARY KEY, stream INTEGER NOT NULL, seq INTEGER NOT NULL,
        words TEXT NOT NULL, UNIQUE (stream, seq))""",
    """CREATE VIRTUAL TABLE wakeful_fact_index USING fts5(
        words, content=wakeful_fact_words, content_rowid=id, tokenize='porter ascii')""",
    """CREATE TRIGGER wakeful_fact_index_add AFTER INSERT ON wakeful_fact_words BEGIN
        INSERT INTO wakeful_fact_index (rowid, words) VALUES (new.id, new.words);
    END""",
    """CREATE TRIGGER wakeful_fact_index_drop AFTER DELETE ON wakeful_fact_words BEGIN
        INSERT INTO wakeful_fact_index (wakeful_fact_index, rowid, words)
        VALUES ('delete', old.id, old.words);
    END""",
)

_POSTGRES = (
    """CREATE FUNCTION wakeful_refuse() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE 'events cannot be changed or deleted'; END $$""",
    """CREATE TRIGGER wakeful_events_stay BEFORE UPDATE OR DELETE OR TRUNCATE ON wakeful_events
    FOR EACH STATEMENT EXECUTE FUNCTION wakeful_refuse()""",
    # The blob is locked first, so that a writer who is adding a use of it is seen.
    """CREATE FUNCTION wakeful_drop_blob() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE home bigint := (SELECT fleet FROM wakeful_streams WHERE id = old.stream);
    BEGIN
        PERFORM FROM wakeful_blobs WHERE fleet = home AND digest = old.blob FOR UPDATE;
        DELETE FROM wakeful_blobs WHERE fleet = home AND digest = old.blob
        AND NOT EXISTS (SELECT FROM wakeful_contents WHERE blob = old.blob);
        RETURN NULL;
    END $$""",
    """CREATE TRIGGER wakeful_blobs_follow_content AFTER DELETE ON wakeful_contents
    FOR EACH ROW WHEN (old.blob IS NOT NULL) EXECUTE FUNCTION wakeful_drop_blob()""",
    """CREATE TABLE wakeful_fact_words (
        stream bigint NOT NULL, seq bigint NOT NULL, words text NOT NULL,
        lexemes tsvector GENERATED ALWAYS AS (to_tsvector('english', words)) STORED,
        PRIMARY KEY (stream, seq))""",
    "CREATE INDEX wakeful_fact_index ON wakeful_fact_words USING gin (lexemes)",
)


def upgrade() -> None:
    connection = op.get_bind()
    tables = [table for table in metadata.sorted_tables if table is not fact_words]
    metadata.create_all(connection, tables)
    for statement in _SQLITE if connection.dialect.name == "sqlite" else _POSTGRES:
        op.execute(statement)
