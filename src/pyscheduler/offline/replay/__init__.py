"""Jobs arrive, wait, run and end in virtual time, on the engine and plugins that `run` uses."""
