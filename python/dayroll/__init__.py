"""Keeps cumulative warehouse tables current from Kafka and files."""

from ._pipeline import Pipeline
from ._program import Error

__all__ = ["Error", "Pipeline"]
