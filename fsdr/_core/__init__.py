"""What every layer uses: checks, threads, reports and stored formats."""
