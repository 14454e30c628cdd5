"""The keyword arguments of the public functions, for editors and type checkers.

Each class mirrors a settings class, which holds the defaults, ranges and help texts. A test keeps them equal.
"""
