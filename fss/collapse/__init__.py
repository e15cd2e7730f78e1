"""The data collapse: its fit, and the command and the result that users get.

The verdict and the report use `fit`, which takes only arrays. The other modules here use them in
turn, so this file must import nothing.
"""
