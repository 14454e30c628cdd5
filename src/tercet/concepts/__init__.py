"""Concept spaces, and models that predict the next sentence's vector in one."""
