# A writer of which there must never be two. To watch that hold under faults:
#
#   moorage chaos run examples/writer.scenario -job examples/writer.nomad.hcl
job "writer" {
  group "writer" {
    # The node kills it 10 s after it last heard from the servers, and only then may another start.
    # On a real link choose longer: every outage of this length stops it.
    disconnect {
      stop_on_client_after = "10s"
    }

    update {
      min_healthy_time = "1s"
    }

    task "writer" {
      driver       = "docker"
      kill_timeout = "1s"

      config {
        image   = "busybox:1.36"
        command = "sh"
        # The token rises with each successor. Send it with every write, and have the store refuse
        # one that is lower than the last: no timer can stop a copy whose whole machine was paused.
        args = ["-c", "while true; do echo \"writing with token $MOORAGE_FENCING_TOKEN\"; sleep 1; done"]
      }

      resources {
        memory = 32
      }
    }
  }
}
