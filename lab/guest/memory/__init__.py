"""The virtual GPU's memory: one table from an address to its allocation, which holds the state of every check.

Nothing here needs torch. `device/tensors.py` enters torch's storages into the table.
"""
