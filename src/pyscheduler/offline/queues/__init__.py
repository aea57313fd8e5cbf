"""`pyscheduler queues`: where each queue stands now. Nothing is placed, evicted or written."""
