"""Providers' JSON, parsed once into our own types, and local replies rendered back."""
