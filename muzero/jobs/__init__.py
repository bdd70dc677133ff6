"""Long jobs: driving them, timing them and ending them early."""
