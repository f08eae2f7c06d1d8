"""What the guest tells the lab. Both sides import this package, and it is all that the lab imports of the guest.

Every process of a run appends its events to one file in the output folder, as one line of JSON each. An event states a
fact, and the lab alone decides what it means for the verdict. The few facts that a dying or stuck process cannot send
are left in small files beside the events.
"""

from .checks import *  # noqa: F403
from .events import *  # noqa: F403
from .failures import *  # noqa: F403
from .files import *  # noqa: F403
from .servers import *  # noqa: F403
from .suites import *  # noqa: F403
