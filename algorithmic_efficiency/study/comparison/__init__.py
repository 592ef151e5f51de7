"""`algoeff compare`: tuning every optimizer alike, and rerunning the winners on new seeds."""
