"""`lab shrink` and `lab run --grow`: one captured call becomes a script, whose sizes are then searched.

captured     the calls that a run has recorded, likeliest first
recipe       one call with the changes made to it so far, and `sizes` its dimensions
script       a recipe as code, with `tensor_code`, `launch_code` and `header`
trials       runs candidate scripts
smaller      the moves that shrink a recipe, and `matters` what the failure turned out to need
shrink       the command, from the job to the confirmed script
grow         the same search upwards
"""
