# A rollout that tries one copy first. A release that fails its check never replaces the others.
#
#   moorage job run examples/canary.nomad.hcl
#   moorage job run -detach -var release=2 examples/canary.nomad.hcl
#   moorage job promote menu
variable "release" {
  default = "1"
}

job "menu" {
  group "menu" {
    count = 2

    disconnect {
      lost_after = "1h"
    }

    update {
      canary           = 1
      max_parallel     = 1
      auto_revert      = true
      min_healthy_time = "1s"
      healthy_deadline = "2m"
    }

    network {
      mode = "bridge"

      port "http" {
        to = 8080
      }
    }

    service {
      name        = "menu"
      provider    = "nomad"
      port        = "http"
      tags        = ["live"]
      canary_tags = ["canary"]

      check {
        type     = "http"
        path     = "/release"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "web" {
      driver = "docker"

      config {
        image   = "busybox:1.36"
        command = "httpd"
        args    = ["-f", "-p", "8080", "-h", "/local"]
        init    = true
      }

      template {
        destination = "local/release"
        data        = "${var.release}"
      }

      resources {
        memory = 32
      }
    }
  }
}
