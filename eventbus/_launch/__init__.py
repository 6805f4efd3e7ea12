"""`eventbus run`: the supervisor, and what it puts inside the job.

Whatever runs before the command starts, or as each of its Pythons does, imports only the standard library.
"""
