"""The detector that learns from labels. There is one for all the groups of a state folder."""
