"""TIFF. tifffile knows its tags and dialects, and imagecodecs its compressions."""
