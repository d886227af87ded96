# Run this with: moorage job run example.nomad.hcl
job "example" {
  group "web" {
    count = 1

    network {
      port "http" {}
    }

    # What happens when this group's node is cut off from the servers.
    disconnect {
      # It keeps running there, and a replacement starts elsewhere.
      # If the node returns within the hour, the original is the copy that stays.
      lost_after = "1h"
      reconcile  = "keep_original"

      # For work that must never run twice, use this instead of the two lines above.
      # The node then stops it, and only after that does a replacement start.
      # stop_on_client_after = "30s"
    }

    update {
      min_healthy_time = "2s"
      auto_revert      = true
    }

    task "server" {
      # The node must enable raw_exec, as those of `moorage dev` do.
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["-m", "http.server", "--bind", "${NOMAD_IP_http}", "--directory", "local", "${NOMAD_PORT_http}"]
      }

      resources {
        cpu    = 100 # MHz
        memory = 64  # MiB
      }
    }
  }
}
