"""How large a file of jobs may be."""

MAX_JOBS = 500_000
MAX_PODS_PER_JOB = 10_000
MAX_CSV_BYTES = 64 * 2**20
MAX_POD_BYTES = 2**30
"""kubectl prints about 10 KB for a pod."""
MAX_COLUMNS = 200
MAX_YEARS = 100
MAX_SECONDS = MAX_YEARS * 365.25 * 86400

TOO_MANY_JOBS = f"the file has more than {MAX_JOBS:,} jobs; replay a shorter period"
