"""Record what a run computes, and find the first difference between two records.

Inside the run, with torch:
    hooks         has torch call the recorder
    recorder      turns each call of an operator into an event
    operators     which of an operator's tensors are worth comparing
    arguments     takes a call's arguments apart
    fingerprint   a tensor's values as one number
    memory        who wrote a tensor, and which memory nobody did
    environment   the settings, versions and devices
    sites         the line and the module that an operator belongs to
    portability   what an Intel GPU would refuse
    script        records a whole process, for `check`
    function      records one call, for `assert_repeatable`

Around the run, without torch:
    seeding       what `--seed` sets
    processes     starts a recorded script, and leaves none of its processes behind
    progress      how those processes report to `check`
    events        what a record holds
    record        its format on disk
    compare       the first difference, and its cause
    report        the same in words, and as JSON
"""
