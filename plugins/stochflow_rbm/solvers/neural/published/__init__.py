"""The method as published: a sum over coordinates, five losses, Adam, and a read-out.

Release 0.2.0 coupled the coordinates by a mixture of such sums. Only its checkpoints still do.
"""
