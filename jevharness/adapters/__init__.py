"""Adapters for particular agents. Each needs its agent installed, and uses only the public interface."""
