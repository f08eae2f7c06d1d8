"""`lab shrink` and `lab run --grow`: one captured call becomes a script, whose sizes are then searched.

- `captured` reads the calls that a run has recorded, and `earlier` finds the job of an earlier result.
- `recipe` is one call with the changes made to it so far, and `sizes` has its dimensions.
- `script` writes a recipe as code, with `tensor_code`, `launch_code` and `header`.
- `strings`, `numbers` and `variables` keep the user's data out of it.
- `trials` runs such scripts, `confirming` runs the finished one, and `script_file` saves it.
- `smaller` and `larger` are the two searches, and `matters` says what a failure turned out to need.
- `shrink` and `grow` are the two commands.
"""
