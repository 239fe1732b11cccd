"""The whole pipeline for Python programs, and the replay that the command shares with them."""
