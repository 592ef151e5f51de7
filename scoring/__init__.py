"""From a folder of logs to a leaderboard. `pipeline.run` is the way in. No framework is loaded."""
