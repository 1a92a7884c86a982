"""Each runtime owns its frames, its waits and its facts. `registry` lists them."""
