from tests.tools.faulty_servers import faulty  # noqa: F401
