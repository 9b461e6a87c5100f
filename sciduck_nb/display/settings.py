"""How much a notebook shows. `%config Scisql` changes it."""

from dataclasses import dataclass


@dataclass
class Settings:
    rows: int = 10
    columns: int = 40
    progress: bool = True


settings = Settings()
