"""Saves a pipeline in a state folder, and brings it back."""
