"""`compare`: whether two runs are further apart than rounding explains.

Within a run, where torch is loaded:
    tool          sets a process up
    hooks         shows the modules and the saves to the observer
    observer      is shown each operator, module, step and save of one thread
    arithmetic    shakes the sums, or keeps them in float32
    randomness    draws from the common stream, and notes what was drawn
    names         the names of modules and weights, without wrappers such as DDP
    sketching     a tensor as a few numbers
    sketchbook    the sketches of one thread

Afterwards:
    subjects      what is compared: a command, a function or a baseline, and its variants
    programs      runs a command
    functions     runs a function, for `assert_unchanged`
    gathering     joins the threads and ranks of a run
    yardsticks    how far rounding moves each sketch
    matching      pairs the sketches of two runs
    judging       measures each pair against the yardstick
    procedure     which runs are needed for a verdict
    looks         what a difference looks like
    report        the verdict in words and as JSON
"""
