"""What runs in the sandbox's interpreter: Python 3.10 or later, with the standard library alone.

A supervisor watches each job from outside. Its child, the forker, is made before any job exists and reads none, so
the processes that it forks inherit nothing of any test or earlier answer. Paths are plain strings here, since
pathlib would make every fork larger.
"""
