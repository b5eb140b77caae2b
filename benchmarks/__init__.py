"""Time tensorcli as a whole process, in turn with the scripts that it replaces."""
