"""Builds what operators install."""
