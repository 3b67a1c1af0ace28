"""Who may write into an output folder, and which files there are the job's own."""
