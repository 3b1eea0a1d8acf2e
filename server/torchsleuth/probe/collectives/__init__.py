"""Finds ranks that wait for each other, by comparing their sequences of collectives.

A replay intercepts each collective before it starts (`calls`) and compares at once (`ledger`). A
recorded run does nothing until it stalls, and then asks torch what it waits for (`stalls`).
"""
