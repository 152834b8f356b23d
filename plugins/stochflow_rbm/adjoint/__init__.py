"""The adjoint of the basic adjoint relationship (BAR): how an answer responds to its residuals.

Read in this order: `points`, `prior`, `regression`, `sensitivity`.
"""
