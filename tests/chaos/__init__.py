"""`make chaos`: runs under faults, judged from a ledger outside Redis."""
