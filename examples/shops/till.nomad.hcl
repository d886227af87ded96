# One till in every shop. A new release goes to shop-1 first, and to the others only if it works there.
variable "release" {
  default = "1"
}

job "till" {
  group "till" {
    count_per = "site"

    network {
      port "http" {}
    }

    # The shop's other machine keeps a standby, and starts it if this one dies, with or without the servers.
    disconnect {
      failover = "site"
    }

    update {
      min_healthy_time = "2s"
      healthy_deadline = "20s"
      auto_revert      = true

      wave "pilot" {
        sites = ["shop-1"]
        bake  = "10s"
      }
      wave "rest" {}
    }

    service {
      name     = "till"
      provider = "nomad"
      port     = "http"
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["-m", "http.server", "-b", "${NOMAD_IP_http}", "-d", "local", "${NOMAD_PORT_http}"]
      }

      env {
        RELEASE = var.release
      }

      # Try `moorage var put sites/shop-2/till greeting=Velkommen`. No other shop's nodes are sent it.
      template {
        destination = "local/index.html"
        change_mode = "noop"
        data        = <<-PAGE
          {{ $path := printf "sites/%s/till" (env "node.site") -}}
          {{ if nomadVarExists $path }}{{ (nomadVar $path).greeting }}{{ else }}Welcome{{ end }}
          from till {{ env "RELEASE" }} of {{ env "node.site" }}, on {{ env "node.unique.name" }}
        PAGE
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
