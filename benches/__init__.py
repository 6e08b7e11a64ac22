"""Runs the same jobs through dayroll and its peers, and checks that they agree."""
