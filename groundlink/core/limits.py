"""Limits that the command's help states, and so must be known without loading the store."""

SQL_GIGABYTES = 4.0  # The memory that a user's query may take, unless they allow more.
