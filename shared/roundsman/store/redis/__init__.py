"""The way to Redis: connections, batching, failover, durability and the loading of scripts."""
