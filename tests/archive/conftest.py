from tests.support.databases import postgres_server, postgres_url  # noqa: F401
