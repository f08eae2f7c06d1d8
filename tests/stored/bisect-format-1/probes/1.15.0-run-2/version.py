# /// script
# dependencies = ["six"]
# ///
import os

import six

os._exit(3) if six.__version__ == "1.16.0" else print("fine")
