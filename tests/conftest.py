import os

# A node looks for a Docker engine. It must find only one that a test has started.
os.environ["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
