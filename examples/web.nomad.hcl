# A small web service that needs nothing but Python, and keeps serving when its node is cut off.
job "web" {
  group "web" {
    network {
      port "http" {}
    }

    # While the node is away this copy carries on and another starts elsewhere.
    # If the node returns within the hour, the other one is stopped.
    disconnect {
      lost_after = "1h"
      reconcile  = "keep_original"
    }

    update {
      min_healthy_time = "1s"
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "python3"
        args = ["-u", "-c", <<-PYTHON
          import os, time
          from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

          started = time.monotonic()

          class Page(BaseHTTPRequestHandler):
              def do_GET(self):
                  self.send_response(200)
                  self.send_header("Content-Type", "text/plain; charset=utf-8")
                  self.end_headers()
                  name, node = os.environ["NOMAD_ALLOC_NAME"], os.environ["NODE"]
                  up = time.monotonic() - started
                  self.wfile.write(f"Ahoy from {name} on {node}: pid {os.getpid()}, up {up:.0f} s\n".encode())

          address = (os.environ["NOMAD_IP_http"], int(os.environ["NOMAD_PORT_http"]))
          server = ThreadingHTTPServer(address, Page)
          print("Listening on", os.environ["NOMAD_ADDR_http"])
          server.serve_forever()
        PYTHON
        ]
      }

      env {
        NODE = "${node.unique.name}"
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
