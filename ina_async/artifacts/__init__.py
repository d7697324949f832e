"""The directories in which trials keep their files, and their retention."""
