# /// script
# requires-python = ">=3.11"
# dependencies = ["pydantic"]
#
# [tool.lab]
# title = "Parsing 'infinity' as a datetime never returns"
# suspects = ["pydantic"]
# timeout = 10
#
# [tool.lab.expect]
# kind = "hang"
# ///
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, ValidationError


class Event(BaseModel):
    when: datetime


# Accepting or rejecting the value are both fine, as long as the call returns.
with suppress(ValidationError):
    Event(when="infinity")
