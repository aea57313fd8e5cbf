"""What one tenant's objects cost the others, on the real engine and a cluster in memory."""

from bench.tenants import bystanders, memory, own_cycles, retries

CASES = [*memory.CASES, *bystanders.CASES, *own_cycles.CASES, *retries.CASES]
