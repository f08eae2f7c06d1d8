"""From a report's text to the script that fails. The code is parsed, and never run.

- `snippets` finds the pieces of Python, and `commands` the command lines.
- `choice` joins the pieces that belong together, and takes the script that the text says fails.
- `names`, `values` and `endings` make the edits that a person would: imports, the failing size, and a last call.
"""
