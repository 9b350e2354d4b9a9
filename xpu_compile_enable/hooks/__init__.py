"""What `run`, `check` and `audit` change in each Python process of a program. Loads no torch.

    table       every function that is wrapped, with a name and a reason
    wrapping    attaches a handler to a row of that table
    callers     whose code a frame runs: the user's, a library's or torch's
    files       announces each file that the process is about to read or change
    children    hands the plugin's variables down to each child process

For `--seed`:
    seeding     seeds the global generators
    entropy     seeds the generators that would seed themselves from the system
    lineage     who started this thread or task
    ranks       which process of a distributed job this is
"""
