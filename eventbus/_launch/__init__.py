"""`eventbus run`: the supervisor, and what it puts inside the job.

Code that runs before the command starts, or as a Python process of the job starts, imports only the standard library.
"""
