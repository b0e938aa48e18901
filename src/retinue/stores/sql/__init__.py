"""What the SQLite and PostgreSQL stores share: the same tables, reads and leases. Each has its own writes."""
