"""Real servers for tests and benchmarks, on loopback and free ports.

with Redis(folder, aof=True) as redis:
    redis.kill()
    redis.start()  # The same port and data.
"""
