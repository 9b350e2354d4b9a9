"""Edits the hints that keep a SPIR-V module from running on the CPU. Its results do not change."""

import array

HEADER_WORDS = 5
EXTENSION, EXECUTION_MODE, CAPABILITY, LOAD, STORE = 10, 16, 17, 61, 62
KERNEL_ATTRIBUTES, MAX_WORK_GROUP_SIZE = 5892, 5893
ALIGNED = 2
ACCESS_FLAGS_AT = {LOAD: 4, STORE: 3}


def for_the_cpu(module):
    words = array.array("I", module)
    edited, position = words[:HEADER_WORDS], HEADER_WORDS
    while position < len(words):
        length, opcode = words[position] >> 16, words[position] & 0xFFFF
        instruction = words[position : position + length]
        position += length
        if not _limits_the_work_group(opcode, instruction):
            _forget_alignment(opcode, instruction)
            edited += instruction
    return edited.tobytes()


def _limits_the_work_group(opcode, instruction):
    """The runtime refuses a module that has this extension."""
    if opcode == EXTENSION:
        return instruction[1:].tobytes().rstrip(b"\0") == b"SPV_INTEL_kernel_attributes"
    if opcode == CAPABILITY:
        return instruction[1] == KERNEL_ATTRIBUTES
    return opcode == EXECUTION_MODE and instruction[2] == MAX_WORK_GROUP_SIZE


def _forget_alignment(opcode, instruction):
    """A buffer whose last byte touches a guard page may start anywhere."""
    flags = ACCESS_FLAGS_AT.get(opcode, len(instruction))
    if flags < len(instruction) and instruction[flags] & ALIGNED:
        instruction[flags + 1] = 1
