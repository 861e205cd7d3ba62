"""Readers of text files. The standard library decodes and splits; these modules interpret."""
