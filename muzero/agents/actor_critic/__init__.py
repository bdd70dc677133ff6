"""One actor-critic. IMPALA, PPO, A2C and A3C differ only in its loss and in who waits for whom."""
