"""SQLite or PostgreSQL behind one interface, with the schema and its migrations."""
