"""The target's checkpoint schema: checkpoints, fencing epochs, and what each subtask knows.

It lives beside the data so that rows and their checkpoint commit together.
"""
