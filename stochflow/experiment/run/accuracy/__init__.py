"""The error from the time step: planning steps for `until`, and checking a fixed `dt`."""
