"""Search strategies, which generate the candidates for local and global steps."""
