"""Computations whose results depend neither on the device nor on the compiler.

stream    random numbers from a key and an element's place
draws     torch's random operators, served from that stream
"""
