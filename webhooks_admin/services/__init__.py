"""What people do. Each function takes a `Transaction`, and refuses with one of `errors`.

A `tenant` argument limits what is found; None means the whole installation.
"""
