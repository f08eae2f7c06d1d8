"""The records that the lab stores, and the code that reads them from a folder or an archive."""
