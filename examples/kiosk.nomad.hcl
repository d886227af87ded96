# A page that must stay up in a shop whose link is down for days, through reboots too.
#
#   moorage var put nomad/jobs/kiosk greeting="Welcome aboard"
#   moorage job run examples/kiosk.nomad.hcl
job "kiosk" {
  group "kiosk" {
    # A copy anywhere else would be of no use, so none is started while the node is away.
    disconnect {
      lost_after = "720h"
      replace    = false
    }

    # With no server to reschedule it, the node must never give up.
    restart {
      mode     = "delay"
      attempts = 5
      interval = "5m"
      delay    = "5s"
    }

    network {
      port "http" {
        to = 8080
      }
    }

    service {
      name     = "kiosk"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "5s"
        timeout  = "2s"

        check_restart {
          limit = 3
          grace = "10s"
        }
      }
    }

    task "web" {
      driver = "docker"

      config {
        # A fixed tag is pulled once. From then on the node's copy is used.
        image   = "busybox:1.36"
        command = "httpd"
        args    = ["-f", "-p", "8080", "-h", "/local"]
        ports   = ["http"]
        init    = true
      }

      # The node keeps the last greeting, and renders from that while it is cut off.
      template {
        destination = "local/index.html"
        change_mode = "noop"
        data        = <<-HTML
          <h1>{{ with nomadVar "nomad/jobs/kiosk" }}{{ .greeting }}{{ end }}</h1>
          <p>Served by {{ env "node.unique.name" }}</p>
        HTML
      }

      resources {
        memory = 32
      }
    }
  }
}
