"""One module per task, named after it, whose `SPEC` lists the settings of the task and its models."""
