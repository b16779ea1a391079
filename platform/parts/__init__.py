"""The settings of each sky, noise and foreground in an experiment file, and how it is built.

A part that is plain arithmetic needs no file here: its class, in `simulations` or of the user's
own, is built from its `options`. One that reads files or keeps tables has settings of its own.
"""
