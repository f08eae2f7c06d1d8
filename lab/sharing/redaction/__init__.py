"""Takes what is private out of a text, and leaves versions, line numbers and the failure as they are.

`keys`, `addresses`, `accounts`, `people` and `random_strings` each find one kind of private text. `redactor` replaces
what they find. Every repeat in a pattern is bounded or is consumed by its match, so that a long log takes linear time.
"""

from lab.sharing.redaction.addresses import is_reachable
from lab.sharing.redaction.redactor import Redactor

__all__ = ["Redactor", "is_reachable"]
