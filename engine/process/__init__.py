"""The background supervisor, its workers, and the client that talks to it.

The supervisor starts on demand, in its own session. It exits once its workers have been idle for
long enough, or when its store is moved, and workers exit at once if it dies. Clients send it JSON
lines over a Unix socket, in a temporary folder that only its owner can enter. A job carries its
shell's environment, and gets a new worker if variables such as HF_HOME differ.

The supervisor locks each queued run's records. A run whose state says "running" while that lock is
free reads as `interrupted`.
"""
