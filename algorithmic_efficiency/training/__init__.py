"""Running trials in this process: from a `RunConfig` to the files in each trial's folder."""
