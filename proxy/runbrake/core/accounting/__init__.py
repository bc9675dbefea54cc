"""Money and tokens: the ceilings that calls are held against, the shared budgets, and the ledger's postings."""
