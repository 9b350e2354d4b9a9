"""The supervisor: it starts a program, follows it, ends it, and protects its files. Loads no torch.

command         what the user typed, as a command line
notebook        runs a Jupyter notebook as a script
environment     the variables through which the program's processes find the plugin
supervisor      runs a watched program to its end, or to the limit on steps
following       shows its progress, and decides when it is over
processes       finds and ends the program's processes
roster          names the watched threads, so that two runs can be matched
mailbox         the folder through which the program's processes report
safekeeping     keeps the files that a run changes, and puts them back
shell_commands  does that for `rm`, `mv` and `cp`
guardian        cleans up even if the supervisor is killed
"""
