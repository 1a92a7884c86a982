"""ZeroMQ, which also joins the processes of inference engines such as vLLM."""
