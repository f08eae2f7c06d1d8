"""Every use of torch's and Triton's private names, so that a new release has one folder to break.

A name that is gone raises an error in the lab's own code, which makes the run untestable and says where.
"""
