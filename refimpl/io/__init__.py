"""Reading users' files, and writing files safely.

`files` opens a file and picks its format. Each format has one module, with one function ``read``. `table` holds what
they all return, and `output` writes.
"""
