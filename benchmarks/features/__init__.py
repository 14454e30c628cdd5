"""Every feature by command, Python and HTTP, at a usual size and at ten times that, in English and Korean.

The figures are CPU seconds, which other processes hardly affect. A command's include its start-up. Python and HTTP are
measured with the model loaded and warmed up, and HTTP includes the client. `--paths peer` adds the peers.
"""
