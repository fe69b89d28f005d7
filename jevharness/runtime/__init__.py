"""Threads, deadlines, caches and failures: what keeps our work from holding up or breaking the host."""
