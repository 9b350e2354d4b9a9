"""Judges each call of an operator, and each compiled graph, against the CPU in float64.

`auditor` watches a thread and picks the calls. `operator_case` and `graphs` judge them: `comparing`
holds a result against a reference, under the rules of `rounding`. `findings` and `report` serve the
command's own process too, and load no torch.
"""
