"""Objects on S3, Google Cloud Storage and web servers. obstore is the transport, and retries what may pass."""
