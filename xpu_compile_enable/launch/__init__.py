"""Starts any program, seeds it, follows its processes and leaves none behind. Loads no torch.

In the command's own process:
    command       what the user typed, as a command line
    environment   the variables through which the program's processes find the plugin
    supervisor    runs a watched program to its end, or to the limit on steps
    following     shows its progress, and decides when it is over
    processes     finds and ends the program's processes
    roster        names the watched threads, so that two runs can be matched

In each Python process of the program:
    seeding       the global generators, under `--seed`
    entropy       the generators that would seed themselves from the system
    lineage       who started this thread or task
    children      hands the plugin's variables down to each subprocess
    callers       whose code a frame runs: the user's, a library's or torch's
    notebook      runs a Jupyter notebook as a script

Between the two:
    mailbox       the folder through which they talk
"""
