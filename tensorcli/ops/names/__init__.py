"""Where names and labels go. Only a program with a named input loads this, and no other operation sees them."""
