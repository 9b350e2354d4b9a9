"""What a run delivers: its models' weights and buffers, and the data that it saves.

    contents      the tensors, arrays, numbers and text within any object
    bookkeeping   which of those are no result, such as a date or a duration
    fields        an object's results, reduced to a few digests
    models        the tensors of every model in the process
    comparing     the verdict on the results of two runs

Only `models` loads torch.
"""
