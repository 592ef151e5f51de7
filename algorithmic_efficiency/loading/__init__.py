"""Finding and importing workloads and submissions, bundled or the user's own."""
