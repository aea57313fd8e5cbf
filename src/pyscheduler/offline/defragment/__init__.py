"""`pyscheduler defragment`: moves that would free whole nodes, or make room for a job."""
