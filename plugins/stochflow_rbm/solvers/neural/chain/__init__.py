"""The network that holds dependence: a product of small matrices of holomorphic functions.

Read in this order: `products`, `transform`, `problem`, `network`, `training`.
"""
