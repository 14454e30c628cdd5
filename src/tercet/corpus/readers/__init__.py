"""A reader for each format of chat export. To add one, create a module here and register it in `formats.py`."""
