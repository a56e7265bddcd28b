import psycopg
import pytest


def test_a_database_starts_empty_and_is_dropped_though_still_in_use(postgres_server):
    postgres_server.start()
    with postgres_server.database() as url:
        left_open = psycopg.connect(url, autocommit=True)
        left_open.execute("CREATE TABLE notes (text text)")
        with postgres_server.database() as other, psycopg.connect(other) as connection:
            assert connection.execute("SELECT to_regclass('notes')").fetchone() == (None,)
    left_open.close()
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(url)


@pytest.mark.parametrize("immediate", [False, True])
def test_commits_outlive_an_outage_at_the_same_url(postgres_server, postgres_url, immediate):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE notes AS SELECT 'kept' AS text")
    postgres_server.stop(immediate)
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(postgres_url)
    postgres_server.start()
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT text FROM notes").fetchall() == [("kept",)]
