"""The application, for the command line and for Python alike: sessions, results and batches."""
