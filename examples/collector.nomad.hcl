# One copy on every node, which goes on taking readings while its node is cut off.
# It needs raw_exec, and follows a service named "sink" if there is one.
job "collector" {
  type = "system"

  group "collector" {
    disconnect {
      lost_after = "720h"
    }

    # An update on the same node takes over the readings that have not been sent yet.
    ephemeral_disk {
      sticky = true
    }

    task "collect" {
      driver = "raw_exec"

      config {
        command = "local/collect.sh"
      }

      template {
        destination = "local/collect.sh"
        perms       = "0755"
        data        = <<-SHELL
          #!/bin/sh
          while true; do
            reading="$(date +%s) {{ env "node.unique.name" }} $(cut -d ' ' -f 1 /proc/loadavg)"
            echo "$reading" >> "$NOMAD_ALLOC_DIR/data/readings"
            echo "$reading, to be sent to: $(cat local/sinks)"
            sleep 5
          done
        SHELL
      }

      # Rewritten as sinks come and go. The script reads it each time, so nothing restarts.
      template {
        destination = "local/sinks"
        change_mode = "noop"
        data        = "{{ range nomadService \"sink\" }}{{ .Address }}:{{ .Port }} {{ end }}"
      }

      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}
