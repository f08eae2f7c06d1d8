"""The base class of everything that is stored as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable data that pydantic validates."""

    model_config = ConfigDict(frozen=True)
