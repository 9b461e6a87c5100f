"""Reads the chunks a query needs, in parallel, and hands DuckDB rows or partial aggregates."""
