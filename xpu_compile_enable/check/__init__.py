"""Compares two records, finds the cause of a difference and words the report. Loads no torch.

runs          records the program's runs
borrowing     whether the second run agreed only because it read the first one's files
compare       the verdict on two records
alignment     pairs the events of two runs, also where one run has extra ones
causes        whether two calls of an operator differ, and why
tracing       follows each difference through the operators, to see which reaches the weights
crews         excuses the workers of a pool that only shared their tasks out differently
weights       compares the optimizer steps alone, and lines a resumed run up
sources       the line of the user's that a difference comes from
suspects      the generators, listings and files that differ between two runs
changes       how the two runs were made differently
notes         what a verdict does not cover
advice        what to do about a difference
report        the verdict in words
json_report   the same as JSON
findings      the types that these modules hand each other
wording       small pieces of text
"""
