import os
import signal

# A node looks for a Docker engine. It must find only one that a test has started.
os.environ["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
# A shell starts background jobs with SIGINT ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
