"""Finds the sample behind a failure, its row or file, and how many others share its fault.

`leads` notes what to look for when the failure happens, and `survey` searches once the run is over.
docs/data.md has the method.
"""
