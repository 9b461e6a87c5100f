"""h5db's settings, which a connection keeps in its state."""

from __future__ import annotations

from typing import Any

from sciduck_nb.storage import Access

#: Each default as SQL shows it, and as we use it. No memory limit is None.
DEFAULTS: dict[str, tuple[str, Any]] = {
    "h5db_swmr_default": ("false", False),
    "h5db_batch_size": ("'1MB'", 1_000_000),
    "h5db_scalar_read_memory_limit": ("'64MB'", 64_000_000),
}


def setting(access: Access, name: str) -> Any:
    return access.state.get(name, DEFAULTS[name][1])


def variable_for(name: str) -> str:
    """The DuckDB variable that mirrors a setting, for `current_setting`."""
    return f"sciduck_{name}"
