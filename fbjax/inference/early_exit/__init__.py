"""When to stop and what to answer. It needs NumPy alone, and knows no network or task.

image -> look 1 -> rule: stop? -> look 2 -> ... -> rule: class, group, nothing or unknown -> answer
"""
