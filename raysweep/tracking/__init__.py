"""Log studies to MLflow. No other package imports MLflow, and this one only in a subprocess.

`client.Tracker` sends messages from the driver to the `worker` process, which collects them in a
`state`. The state is converted to `records` and to an `overview` page, and `runs` writes both to
the store that `stores` selects.
"""
