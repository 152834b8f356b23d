"""A recorded computation as scalar formulas inside loops. Nothing here names a machine."""
