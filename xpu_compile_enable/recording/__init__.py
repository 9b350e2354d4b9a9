"""What happens inside a watched process.

Watching, which `check`, `compare` and `audit` share:
    observer      what a tool implements to be shown a thread's work
    dispatch      has torch show it each operator and compiled graph
    steps         has torch show it each optimizer step
    watch         gives each thread an observer, and reports to the supervisor
    threads       carries the watch into new threads
    process       watches a whole process, through forks and to its exit
    keeping       has each file kept before the process changes it
    sites         the line and the module that an operator belongs to
    operators     what an operator does with its tensors
    arguments     takes a call's arguments apart
    precision     the settings for TF32
    saving        shows what the program saves

Recording, for `check` and `assert_repeatable`:
    tool          sets a process up for `check`
    function      records one call of a function
    journal       records each optimizer step, which is all that `--weights` needs
    recorder      also records each operator
    fingerprint   a tensor's values as one number
    memory        which event wrote a tensor
    unwritten     which memory nobody wrote
    handovers     values that leave torch as a list or an array
    training      the state that an optimizer step starts from
    rows          reads back only the rows that were written into a large tensor
    saves         records what the program saves
    endings       the parameters at exit
    environment   the settings, versions and devices
    portability   what an Intel GPU would refuse
    clues/        generators, draws, files, folders and loaders, which may explain a difference
    gathering     turns what the processes left into one record
"""
